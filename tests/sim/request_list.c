/* request_list.c - listings. A page is no snapshot, so it counts as a separate read of each key. */
#include "tarn/listing.h"
#include "tests/sim/recovery_audit.h"
#include "tests/sim/requests.h"

/* The key itself, or the common prefix that stands for it. */
static struct slice listed_as(const struct key *key, const struct listing_query *query)
{
    size_t at;

    return query->delimiter.size > 0 && slice_find(key->name, query->delimiter, &at)
               ? slice_take(key->name, at + 1)
               : key->name;
}

static bool has_prefix(const struct listing *page, struct slice prefix)
{
    for (size_t i = 0; i < page->prefixes.count; i++)
        if (slice_equal(page->prefixes.items[i], prefix))
            return true;
    return false;
}

static size_t count_keys_under(bool spare, struct slice prefix)
{
    size_t count = 0;

    for (size_t i = 0; i < ledger.key_count; i++)
        count += ledger.keys[i].spare == spare && slice_starts_with(ledger.keys[i].name, prefix);
    return count;
}

static void enter_page(bool spare, const struct listing_query *query, const struct listing *page,
                       uint64_t began)
{
    size_t next = 0;

    for (struct key *key = ledger.keys; key < ledger.keys + ledger.key_count; key++) {
        struct slice name = listed_as(key, query);

        if (key->spare != spare || slice_compare(name, query->after_key) <= 0 ||
            (page->truncated && slice_compare(name, page->next_key) > 0))
            continue;
        if (next < page->entries.count && slice_equal(page->entries.items[next].key, key->name))
            ledger_enter_read(key, VERB_READ, value_of(&page->entries.items[next++].object.attributes),
                              began);
        else if (!has_prefix(page, name))
            ledger_enter_read(key, VERB_READ, 0, began);
        else if (count_keys_under(spare, name) == 1)
            ledger_enter_read(key, VERB_EXISTS, 0, began);
    }
    if (next < page->entries.count)
        world_fail("a listing is out of order: at '%.*s'", SLICE_ARGS(page->entries.items[next].key));
}

static void list(struct node *node, struct session *session, void *argument)
{
    const struct key *from = argument;
    SCOPED(arena) arena = {0};
    struct listing_query query = {.delimiter = dice_one_in(2) ? SLICE("/") : SLICE(""),
                                  .limit = DICE_PICK(size_t, 1, 1, 2, 3, 1000)};
    uint64_t began = ++ledger.stamps;
    struct listing page = {0};
    struct error err;

    (void)node;
    if (dice_one_in(3))
        query.after_key = listed_as(from, &query);
    if (select_bucket(session, from, &err) == 0 && list_objects(session, &query, &arena, &page, &err) == 0)
        enter_page(from->spare, &query, &page, began);
}

void request_list(struct key *from)
{
    node_run(node_any_serving(), list, from, CLIENT_PATIENCE_US);
}

/* ---- Versions ---- */

static void check_version_counts(const unsigned *versions_of)
{
    for (const struct key *key = ledger.keys; key < ledger.keys + ledger.key_count; key++)
        for (size_t i = 0; i < key->history.calls.count; i++) {
            const struct call *call = key->history.calls.items[i];
            unsigned count = versions_of[call->value];

            if (call->verb != VERB_WRITE || call->value == 0 || key->spare)
                continue;
            if (count > 1)
                world_fail("a write is applied twice: value %u", call->value);
            if (count == 0 && call->outcome == OUTCOME_DONE && !value_get(call->value)->pruned)
                world_fail("an acknowledged version is lost: value %u", call->value);
            if (count == 1 && call->outcome != OUTCOME_DONE && call->outcome != OUTCOME_UNKNOWN)
                world_fail("a refused write made a version: value %u", call->value);
        }
}

static int read_version(struct node *node, struct session *session, const struct listing_entry *entry,
                        struct error *err)
{
    struct object_query query = {.key = entry->key,
                                 .version_id = slice_from(entry->object.version_id.text),
                                 .with_bytes = true,
                                 .with_parts = true};
    SCOPED(object_view) view = {0};
    int64_t opened_us = world.now_us;
    int code = object_open(node->objects, session, &query, &view, err);

    if (code < 0)
        return code;
    value_check_info(&view.info, view.parts);
    return check_bytes(&view, opened_us, err);
}

static void check_versions(struct node *node, struct session *session, void *checked)
{
    SCOPED(arena) arena = {0};
    unsigned *versions_of = ARENA_ARRAY(&arena, unsigned, VALUES_MAX);
    struct listing page = {0};
    struct error err;

    if (select_bucket(session, ledger.keys, &err) < 0 ||
        list_versions(session, &(struct listing_query){.limit = LISTING_ENTRIES_MAX}, &arena, &page, &err) <
            0)
        return;
    for (size_t i = 0; i < page.entries.count; i++) {
        const struct listing_entry *entry = &page.entries.items[i];

        if (!entry->object.delete_marker &&
            outcome_of(read_version(node, session, entry, &err), &err) != OUTCOME_DONE)
            return;
        versions_of[entry->object.delete_marker ? 0 : value_of(&entry->object.attributes)]++;
    }
    check_version_counts(versions_of);
    recovery_check_versions(versions_of);
    *(bool *)checked = true;
}

bool request_check_versions(struct node *node, int64_t patience_us)
{
    bool *checked = ARENA_NEW(&ledger.arena, bool);

    return node_run(node, check_versions, checked, patience_us) && *checked;
}
