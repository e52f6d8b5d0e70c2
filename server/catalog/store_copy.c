#include "server/catalog/store_copy.h"

_Static_assert(sizeof(struct entry_hash) == COPY_HASH_BYTES, "a store files entries under their hashes");

static int install(struct store *store, uint32_t id, const struct catalog *catalog, uint64_t since,
                   struct entry_list *changed, struct error *err)
{
    SCOPED(entry_list) head = {0};
    SCOPED(buffer) root = {0};
    struct copy_entry *entries = ARENA_ARRAY(&changed->arena, struct copy_entry, changed->list.count);

    for (size_t i = 0; i < changed->list.count; i++) {
        const struct shared_entry *entry =
            entry_set_find(catalog_entries(catalog), changed->list.items[i].name);

        entries[i].name = changed->list.items[i].name;
        entries[i].bytes = entry ? entry->sealed : (struct slice){0};
        entries[i].hash = entry ? entry->hash.bytes : NULL;
    }
    entry_list_add(&head, SLICE(HEAD_ENTRY), catalog_head(catalog));
    entry_list_bundle(&head, &root);
    struct catalog_copy copy = {buffer_slice(&root), since, entries, changed->list.count};
    return store_install_catalog(store, id, &catalog->map, &copy, err);
}

int store_copy_install(struct store *store, uint32_t id, const struct catalog *catalog, uint64_t installed,
                       struct error *err)
{
    SCOPED(entry_list) changed = {0};

    for (size_t i = 0; i < catalog->history.count; i++) {
        if (catalog->history.items[i].revision != installed ||
            !catalog_changes_since(catalog, catalog->history.items[i], &changed))
            continue;
        int code = install(store, id, catalog, installed, &changed, err);
        if (code != ERR_STALE)
            return code;
    }
    changed.list.count = 0;
    entry_set_difference(&(struct entry_set){0}, catalog_entries(catalog), &changed);
    return install(store, id, catalog, 0, &changed, err);
}

struct reading {
    struct buffer *bundle;
    struct entry_hash digest;
    size_t count;
};

static void take_entry(struct slice name, struct slice bytes, void *context)
{
    struct reading *reading = context;
    struct entry_hash hash = entry_hash_of(name, bytes);

    digest_toggle(&reading->digest, name, &hash);
    bundle_add(reading->bundle, name, bytes);
    reading->count++;
}

int store_copy_read(struct store *store, struct buffer *bundle, struct error *err)
{
    SCOPED(buffer) root = {0};
    SCOPED(catalog) head = {0};
    struct reading reading = {.bundle = bundle};

    bundle->size = 0;
    size_t mark = bundle_begin(bundle);
    if (store_read_catalog(store, &root, err) < 0 || catalog_peek(buffer_slice(&root), &head, err) < 0 ||
        store_read_entries(store, take_entry, &reading, err) < 0 ||
        catalog_check_whole(&head, &reading.digest, err) < 0) {
        bundle->size = 0;
        return err->code;
    }
    field_end_sealed(bundle, mark);
    if (reading.count == 0) {
        bundle->size = 0;
        buffer_add(bundle, buffer_slice(&root));
    }
    return 0;
}
