/* entries.c - the entries of a store's copy of the catalog.
 *
 * A name's note holds a hash, and the bytes lie under that. So the bytes of a large installation can be
 * staged in small batches, and the one batch that switches over holds only names. Staged bytes are listed
 * until then, so that the next whole installation drops what a crash has left. */
#include "metadata/store/entries.h"

#include <string.h>

#define BATCH_BYTES_MAX MIB

static int get(struct store *store, uint8_t space, struct slice key, struct buffer *out, struct error *err)
{
    out->size = 0;
    return note_load(store->kv, space, key, out, err);
}

struct note {
    struct slice key, value;
};

struct notes {
    struct arena arena;
    VECTOR(struct note) list;
};

static void notes_release(struct notes *notes)
{
    arena_release(&notes->arena);
}

static bool copy_note(struct slice key, struct slice value, void *context)
{
    struct notes *notes = context;
    struct note note = {arena_copy(&notes->arena, slice_skip(key, 1)), arena_copy(&notes->arena, value)};

    *ARENA_PUSH(&notes->arena, &notes->list) = note;
    return true;
}

static int list_space(struct store *store, uint8_t space, struct notes *out, struct error *err)
{
    uint8_t end = (uint8_t)(space + 1);

    return kv_scan(store->kv, KV_NOTES, slice_of(&space, 1), slice_of(&end, 1), copy_note, out, err);
}

/* ---- Reading ---- */

static int read_entries(struct store *store, entry_visitor *visit, void *context, struct error *err)
{
    SCOPED(notes) names = {0};
    SCOPED(buffer) bytes = {0};

    if (list_space(store, SPACE_ENTRY_NAMES, &names, err) < 0)
        return err->code;
    for (size_t i = 0; i < names.list.count; i++) {
        int found = get(store, SPACE_ENTRY_BYTES, names.list.items[i].value, &bytes, err);

        if (found < 0)
            return found;
        if (found == 0)
            return error_set(err, ERR_CORRUPT, "its catalog lacks the entry '%.*s'",
                             SLICE_ARGS(names.list.items[i].key));
        visit(names.list.items[i].key, buffer_slice(&bytes), context);
    }
    return 0;
}

int store_read_entries(struct store *store, entry_visitor *visit, void *context, struct error *err)
{
    LOCK_SCOPE(&store->maintenance);

    if (store_use(store, err) < 0)
        return err->code;
    int status = read_entries(store, visit, context, err);
    store_unuse(store);
    return status;
}

/* ---- Writing ---- */

void entry_changes_release(struct entry_changes *changes)
{
    arena_release(&changes->arena);
}

static struct slice hash_of(const struct copy_entry *entry)
{
    return slice_of(entry->hash, entry->hash ? COPY_HASH_BYTES : 0);
}

static void note_change(struct entry_changes *changes, struct copy_entry entry, struct slice old_hash)
{
    if (slice_equal(hash_of(&entry), old_hash))
        return;
    struct entry_change change = {entry, arena_copy(&changes->arena, old_hash)};
    *ARENA_PUSH(&changes->arena, &changes->list) = change;
    changes->unwritten_bytes += entry.bytes.size;
}

static int compare_named(struct store *store, const struct catalog_copy *copy, struct entry_changes *out,
                         struct error *err)
{
    SCOPED(buffer) old_hash = {0};

    for (size_t i = 0; i < copy->count; i++) {
        if (get(store, SPACE_ENTRY_NAMES, copy->entries[i].name, &old_hash, err) < 0)
            return err->code;
        note_change(out, copy->entries[i], buffer_slice(&old_hash));
    }
    return 0;
}

static int compare_all(struct store *store, const struct catalog_copy *copy, struct entry_changes *out,
                       struct error *err)
{
    SCOPED(notes) names = {0};
    SCOPED(buffer) bytes = {0};
    size_t i = 0, j = 0;

    if (list_space(store, SPACE_ENTRY_NAMES, &names, err) < 0)
        return err->code;
    while (i < names.list.count || j < copy->count) {
        int order = i == names.list.count ? 1
                    : j == copy->count    ? -1
                                          : slice_compare(names.list.items[i].key, copy->entries[j].name);
        struct note old = order <= 0 ? names.list.items[i++] : (struct note){0};
        /* A hole in the log may have taken the staged bytes, and spared their name. */
        int has_bytes = order == 0 ? get(store, SPACE_ENTRY_BYTES, old.value, &bytes, err) : 1;

        if (has_bytes < 0)
            return has_bytes;
        note_change(out,
                    order >= 0 ? copy->entries[j++]
                               : (struct copy_entry){.name = arena_copy(&out->arena, old.key)},
                    has_bytes ? old.value : (struct slice){0});
    }
    return 0;
}

static int drop_staged(struct store *store, struct error *err)
{
    SCOPED(notes) staged = {0};

    if (list_space(store, SPACE_ENTRY_STAGED, &staged, err) < 0)
        return err->code;
    if (staged.list.count == 0)
        return 0;
    struct kv_batch *batch = kv_batch_new(store->kv);
    for (size_t i = 0; i < staged.list.count; i++) {
        batch_write_note(batch, SPACE_ENTRY_BYTES, staged.list.items[i].key, NULL);
        batch_write_note(batch, SPACE_ENTRY_STAGED, staged.list.items[i].key, NULL);
    }
    return store_commit(store, batch, false, err);
}

static int stage_batch(struct store *store, struct entry_changes *changes, struct error *err)
{
    struct kv_batch *batch = kv_batch_new(store->kv);

    while (changes->staged < changes->list.count && kv_batch_bytes(batch) < BATCH_BYTES_MAX) {
        const struct copy_entry *entry = &changes->list.items[changes->staged++].entry;

        if (!entry->hash)
            continue;
        batch_write_note(batch, SPACE_ENTRY_BYTES, hash_of(entry), &entry->bytes);
        batch_write_note(batch, SPACE_ENTRY_STAGED, hash_of(entry), &entry->name);
        changes->unwritten_bytes -= entry->bytes.size;
    }
    return store_commit(store, batch, false, err);
}

int store_stage_entries(struct store *store, const struct catalog_copy *copy, struct entry_changes *out,
                        struct error *err)
{
    if (copy->since > 0 ? compare_named(store, copy, out, err) < 0
                        : drop_staged(store, err) < 0 || compare_all(store, copy, out, err) < 0)
        return err->code;
    while (out->unwritten_bytes > BATCH_BYTES_MAX)
        if (stage_batch(store, out, err) < 0)
            return err->code;
    return 0;
}

void batch_switch_entries(struct kv_batch *batch, const struct entry_changes *changes)
{
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct entry_change *change = &changes->list.items[i];
        struct slice hash = hash_of(&change->entry);

        if (change->old_hash.size > 0)
            batch_write_note(batch, SPACE_ENTRY_BYTES, change->old_hash, NULL);
        batch_write_note(batch, SPACE_ENTRY_NAMES, change->entry.name, hash.size > 0 ? &hash : NULL);
        if (hash.size > 0 && i >= changes->staged)
            batch_write_note(batch, SPACE_ENTRY_BYTES, hash, &change->entry.bytes);
        /* An installation that failed may have left them listed too. */
        if (hash.size > 0)
            batch_write_note(batch, SPACE_ENTRY_STAGED, hash, NULL);
    }
}
