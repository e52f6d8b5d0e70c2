/* scan.c - merges the stores' sorted rows. A key is looked at only while each store that is relied on has
 * either a row at or after it, or none left: so the merge never runs past the end of a truncated batch.
 * The stores leave out what they have shelved; docs/internals/consistency.md says why that is safe. */
#include <stdlib.h>

#include "metadata/paxos/cover.h"
#include "metadata/paxos/housekeeping.h"
#include "metadata/paxos/proposer.h"

#define BATCH_ROWS_MIN 8U
#define BATCH_ROWS_MAX 1280U
/* For the batches of all stores together; each may exceed its share by one row. */
#define SCAN_BYTES_MAX (4 * MIB)
#define BATCH_BYTES_MIN (16 * KIB)
/* Fetching about this many rows in vain costs as much as one more call. */
#define ROWS_PER_CALL 32

/* One store's batch. */
struct cursor {
    struct arena arena;
    struct message batch; /* its key is where the next batch starts */
    bool fetched;
    size_t next;  /* the first item at or after the scan's position */
    size_t taken; /* items that were merged rather than skipped */
    uint32_t rows_max;
};

struct register_scan {
    struct register_caller *caller;
    size_t expected;
    uint8_t due;
    bool live_only;
    struct buffer position, end; /* row keys: what is left is [position, end) */
    struct cover cover;
    struct cursor *cursors; /* by the cover's index */
    struct arena row_arena;
};

static void close_cursors(struct register_scan *scan)
{
    for (size_t i = 0; i < scan->cover.stores.count; i++)
        arena_release(&scan->cursors[i].arena);
    free(scan->cursors);
    scan->cursors = NULL;
    cover_release(&scan->cover);
}

static void open_cursors(struct register_scan *scan, const struct partition_map *map)
{
    close_cursors(scan);
    cover_init(&scan->cover, scan->caller->registers, map);
    cover_narrow(&scan->cover);
    size_t stores = scan->cover.stores.count;
    size_t share = MIN(scan->expected, BATCH_ROWS_MAX) * map->partitions[0].current.count / MAX(stores, 1);

    scan->cursors = NEW_ARRAY(struct cursor, stores);
    for (size_t i = 0; i < stores; i++)
        scan->cursors[i].rows_max = (uint32_t)MIN(share + share / 8 + 2, BATCH_ROWS_MAX);
}

struct register_scan *register_scan_new(struct register_caller *caller, const struct scan_range *range)
{
    struct register_scan *scan = NEW(struct register_scan);
    struct record_key key = {range->bucket, range->kind, range->prefix};

    scan->caller = caller;
    scan->expected = range->expected;
    scan->due = (uint8_t)range->due;
    scan->live_only = range->live_only;
    if (range->onward) {
        buffer_add(&scan->end, ROW_KEYS_END);
    } else {
        row_key_add(&scan->end, &key);
        key_skip_prefix(&scan->end);
    }
    if (slice_compare(range->from, range->prefix) > 0)
        key.name = range->from;
    row_key_add(&scan->position, &key);
    open_cursors(scan, caller->map);
    return scan;
}

void register_scan_free(struct register_scan *scan)
{
    if (!scan)
        return;
    close_cursors(scan);
    arena_release(&scan->row_arena);
    buffer_release(&scan->position);
    buffer_release(&scan->end);
    free(scan);
}

void register_scan_skip_prefix(struct register_scan *scan, struct slice prefix)
{
    SCOPED(buffer) past = {0};

    if (slice_compare(buffer_slice(&scan->position), buffer_slice(&scan->end)) >= 0)
        return;
    buffer_add(&past, slice_take(buffer_slice(&scan->position), ROW_KEY_HEAD_BYTES));
    buffer_add(&past, prefix);
    key_skip_prefix(&past);
    if (slice_compare(buffer_slice(&past), buffer_slice(&scan->position)) > 0) {
        scan->position.size = 0;
        buffer_add(&scan->position, buffer_slice(&past));
    }
}

/* ---- Fetching ---- */

static const struct item *cursor_head(const struct cursor *cursor)
{
    return cursor->next < cursor->batch.items.count ? &cursor->batch.items.items[cursor->next] : NULL;
}

/* Moves it to the scan's position. False if it must fetch to know what lies there. */
static bool cursor_catch_up(struct cursor *cursor, struct slice position)
{
    while (cursor_head(cursor) && slice_compare(cursor_head(cursor)->key, position) < 0)
        cursor->next++;
    return cursor_head(cursor) || (cursor->fetched && cursor->batch.key.size == 0);
}

/* Batches grow while their rows are used, and shrink while most lie under skipped prefixes. */
static uint32_t next_batch_rows(const struct cursor *cursor)
{
    if (!cursor->fetched)
        return cursor->rows_max;
    if (cursor->batch.items.count > cursor->taken * ROWS_PER_CALL)
        return MAX(cursor->rows_max / 8, BATCH_ROWS_MIN);
    return MIN(MAX(cursor->rows_max * 2, BATCH_ROWS_MIN), BATCH_ROWS_MAX);
}

static void compose_fetch(void *context, size_t store, struct message *request)
{
    struct register_scan *scan = context;
    struct cursor *cursor = &scan->cursors[store];
    struct slice position = buffer_slice(&scan->position);

    cursor->rows_max = next_batch_rows(cursor);
    request->key = slice_compare(cursor->batch.key, position) > 0 ? cursor->batch.key : position;
    request->flags = MESSAGE_SKIP_SHELF | (scan->live_only ? MESSAGE_SKIP_UNLISTED : 0);
    request->due = scan->due;
    request->end = buffer_slice(&scan->end);
    request->rows_max = cursor->rows_max;
    request->bytes_max = (uint32_t)MAX(SCAN_BYTES_MAX / scan->cover.stores.count, BATCH_BYTES_MIN);
}

static int receive_batch(void *context, size_t store, const struct peer_result *result, struct error *err)
{
    struct register_scan *scan = context;
    struct cursor *cursor = &scan->cursors[store];

    arena_release(&cursor->arena);
    *cursor = (struct cursor){.rows_max = cursor->rows_max};
    int status = registers_receive(scan->caller->registers, result, &cursor->arena, &cursor->batch, err);
    for (size_t i = 0; status == 0 && i < cursor->batch.items.count; i++)
        if (!row_key_is_valid(cursor->batch.items.items[i].key))
            status = error_set(err, ERR_CORRUPT, "a store lists a row with a malformed key");
    if (status < 0) {
        cursor->batch = (struct message){0};
        return status;
    }
    cursor->fetched = true;
    scan->cover.stores.items[store].ready = cursor_catch_up(cursor, buffer_slice(&scan->position));
    return 0;
}

static int fill_cursors(struct register_scan *scan, struct error *err)
{
    bool filled = true;

    for (size_t i = 0; i < scan->cover.stores.count; i++) {
        struct cover_store *store = &scan->cover.stores.items[i];

        store->ready = cursor_catch_up(&scan->cursors[i], buffer_slice(&scan->position));
        filled &= store->ready || !store->wanted;
    }
    if (filled)
        return 0;
    SCOPED(operation) op;
    if (operation_init(&op, scan->caller, NULL, err) < 0)
        return err->code;
    for (;;) {
        struct cover_question question = {METHOD_SCAN, compose_fetch, receive_batch, scan};

        if (op.map != scan->cover.map)
            open_cursors(scan, op.map);
        if (cover_gather(&scan->cover, &op, &question, err) == 0)
            return 0;
        if (operation_retry(&op, err) < 0)
            return err->code;
    }
}

/* ---- Merging ---- */

/* Absent at the end. */
static struct slice lowest_key(const struct register_scan *scan)
{
    struct slice lowest = {0};

    for (size_t i = 0; i < scan->cover.stores.count; i++) {
        const struct item *head = cursor_head(&scan->cursors[i]);

        if (head && (!lowest.data || slice_compare(head->key, lowest) < 0))
            lowest = head->key;
    }
    return lowest;
}

/* True if a quorum holds the same row, or none (empty). Rows of one ballot are the same byte for byte. */
static bool find_agreement(struct register_scan *scan, struct slice key, struct slice *out)
{
    const struct cover *cover = &scan->cover;
    const struct cover_partition *partition = &cover->partitions[row_key_partition(key, cover->map->count)];
    struct slice rows[VOTERS_MAX] = {0};
    unsigned answered = 0;

    for (size_t i = 0; i < partition->voters.count; i++) {
        struct cursor *cursor = &scan->cursors[partition->stores[i]];
        const struct item *head = cursor_head(cursor);

        answered |= cover->stores.items[partition->stores[i]].ready ? VOTER(i) : 0;
        if (head && slice_equal(head->key, key)) {
            rows[i] = head->bytes;
            cursor->taken++;
        }
    }
    for (size_t i = 0; i < partition->voters.count; i++) {
        unsigned same = VOTER(i);

        for (size_t other = i + 1; other < partition->voters.count; other++)
            same |= slice_equal(rows[i], rows[other]) ? VOTER(other) : 0;
        if (voters_have_quorum(&partition->voters, same & answered)) {
            *out = rows[i];
            return true;
        }
    }
    return false;
}

/* Some store has missed the notice, or the row itself. */
static void have_shelved(const struct register_caller *caller, struct slice key, struct ballot ballot)
{
    struct voters voters;
    unsigned in_reach = 0;

    voters_init(&voters, &caller->map->partitions[row_key_partition(key, caller->map->count)]);
    for (size_t i = 0; i < voters.count; i++)
        in_reach |= registers_reach(caller->registers, voters.addresses[i]) != REACH_SUSPECT ? VOTER(i) : 0;
    shelving_note(caller->registers->housekeeping, caller->map->revision, &voters, in_reach,
                  (struct item){.key = key, .ballot = ballot});
}

static int read_disputed(struct register_scan *scan, struct slice key, struct row *out, struct error *err)
{
    struct record_key disputed = row_key_parse(key);
    SCOPED(operation) op;

    if (operation_init(&op, scan->caller, &disputed, err) < 0)
        return err->code;
    return read_chosen_row(&op, &scan->row_arena, out, err);
}

static int resolve(struct register_scan *scan, struct slice key, struct record *out, struct error *err)
{
    struct slice encoded;
    struct row row;

    if ((find_agreement(scan, key, &encoded) ? row_decode(encoded, &scan->row_arena, &row, err)
                                             : read_disputed(scan, key, &row, err)) < 0)
        return err->code;
    if (scan->live_only ? row_is_shelvable(key, &row) : row_is_tombstone(&row))
        have_shelved(scan->caller, key, row.ballot);
    *out = row.record;
    return 0;
}

int register_scan_next(struct register_scan *scan, struct slice *name, struct record *out, struct error *err)
{
    while (slice_compare(buffer_slice(&scan->position), buffer_slice(&scan->end)) < 0) {
        arena_release(&scan->row_arena);
        if (fill_cursors(scan, err) < 0)
            return err->code;
        struct slice key = lowest_key(scan);
        if (!key.data)
            break;
        if (resolve(scan, key, out, err) < 0)
            return err->code;
        scan->position.size = 0;
        buffer_add(&scan->position, key);
        buffer_add_byte(&scan->position, 0);
        if (scan->due != 0 ? out->due & scan->due : out->exists) {
            *name = row_key_parse(key).name;
            return 1;
        }
    }
    return 0;
}

struct record_key register_scan_key(const struct register_scan *scan)
{
    return row_key_parse(slice_take(buffer_slice(&scan->position), scan->position.size - 1));
}
