/* due.c - the index of the rows that have due marks. An entry is the mark's bit and the row's key.
 *
 * Rows of level 1 were stored without entries. One pass adds those, and until it has ended, the rows
 * themselves answer. */
#include "metadata/store/store_private.h"
#include "tarn/base/clock.h"
#include "tarn/base/level.h"

#define INDEXING_FORMAT "TDUE"
#define ENTRY_HEAD_BYTES 2
#define ROWS_PER_CLOCK_CHECK 256

static void add_entry(struct buffer *out, unsigned mark, struct slice key)
{
    buffer_add_byte(out, SPACE_DUE);
    buffer_add_byte(out, (uint8_t)mark);
    buffer_add(out, key);
}

void batch_index_due(struct kv_batch *batch, struct slice key, const struct row *old, const struct row *next)
{
    unsigned differing = old->damaged ? UINT8_MAX : old->record.due ^ next->record.due;

    for (unsigned mark = 1; mark <= differing; mark <<= 1) {
        SCOPED(buffer) entry = {0};

        if (!(differing & mark))
            continue;
        add_entry(&entry, mark, key);
        if (next->record.due & mark)
            kv_batch_put(batch, KV_NOTES, buffer_slice(&entry), SLICE(""));
        else
            kv_batch_delete(batch, KV_NOTES, buffer_slice(&entry));
    }
}

/* ---- Scanning ---- */

struct due_scan {
    struct store *store;
    uint8_t mark;
    kv_visitor *visit;
    void *context;
    int status;
    struct error *err;
};

/* One that cannot be decoded may have any mark. */
static bool has_mark(struct slice encoded, uint8_t marks)
{
    SCOPED(arena) arena = {0};
    struct error damage;
    struct row row;

    return row_decode(encoded, &arena, &row, &damage) < 0 || (row.record.due & marks);
}

static bool visit_row(struct slice key, struct slice encoded, void *context)
{
    const struct due_scan *scan = context;

    return scan->visit(key, has_mark(encoded, scan->mark) ? encoded : (struct slice){0}, scan->context);
}

static bool visit_entry(struct slice entry, struct slice value, void *context)
{
    struct due_scan *scan = context;
    struct slice key = slice_skip(entry, ENTRY_HEAD_BYTES);
    SCOPED(buffer) encoded = {0};

    (void)value;
    scan->status = kv_get(scan->store->kv, KV_RECORDS, key, &encoded, scan->err);
    return scan->status >= 0 && visit_row(key, buffer_slice(&encoded), scan);
}

int store_scan_due(struct store *store, uint8_t mark, struct slice from, struct slice end, kv_visitor *visit,
                   void *context, struct error *err)
{
    struct due_scan scan = {.store = store, .mark = mark, .visit = visit, .context = context, .err = err};
    SCOPED(buffer) first = {0};
    SCOPED(buffer) last = {0};

    if (!store->due_is_indexed)
        return kv_scan(store->kv, KV_RECORDS, from, end, visit_row, &scan, err);
    add_entry(&first, mark, from);
    add_entry(&last, mark, end);
    int status =
        kv_scan(store->kv, KV_NOTES, buffer_slice(&first), buffer_slice(&last), visit_entry, &scan, err);
    return MIN(status, MIN(scan.status, 0));
}

/* ---- Indexing the rows of level 1 ---- */

struct indexing_state {
    struct slice position; /* a row key */
    bool done;
};

static const struct field state_fields[] = {
    FIELD(1, indexing_state, position),
    FIELD(2, indexing_state, done),
};
static SCHEMA(state_schema, indexing_state, state_fields, "the state of the index of due marks");

struct indexing {
    struct store *store;
    int64_t until_ms;
    size_t visits;
    struct buffer *stopped_at;
    int status;
    struct error *err;
};

/* The row is read again under its lock, since a change may have cleared its marks meanwhile. */
static int index_row(struct store *store, struct slice key, struct error *err)
{
    LOCK_SCOPE(&slot_of(store, key)->lock);
    SCOPED(arena) arena = {0};
    struct row row;

    if (store_load_row(store, key, &arena, &row, err) < 0)
        return err->code;
    struct kv_batch *batch = kv_batch_new(store->kv);
    batch_index_due(batch, key, &(struct row){0}, &row);
    return store_commit(store, batch, false, err);
}

static bool index_next(struct slice key, struct slice encoded, void *context)
{
    struct indexing *pass = context;

    if (++pass->visits % ROWS_PER_CLOCK_CHECK == 0 && clock_monotonic_ms() >= pass->until_ms) {
        buffer_add(pass->stopped_at, key);
        return false;
    }
    if (has_mark(encoded, UINT8_MAX))
        pass->status = index_row(pass->store, key, pass->err);
    return pass->status == 0;
}

/* Only the end is synced. Before that, the log loses entries only together with the position after them. */
static int index_some(struct store *store, int64_t until_ms, struct error *err)
{
    SCOPED(buffer) sealed = {0};
    SCOPED(buffer) stopped_at = {0};
    SCOPED(buffer) next = {0};
    struct indexing pass = {.store = store, .until_ms = until_ms, .stopped_at = &stopped_at, .err = err};
    struct indexing_state state;
    struct slice message;

    if (store_load_state(store->kv, INDEXING_FORMAT, &sealed, &message, err) < 0 ||
        schema_decode(&state_schema, message, NULL, &state, err) < 0)
        return err->code;
    if (!state.done) {
        if (kv_scan(store->kv, KV_RECORDS, state.position, ROW_KEYS_END, index_next, &pass, err) < 0 ||
            pass.status < 0)
            return err->code;
        struct kv_batch *batch = kv_batch_new(store->kv);
        state = (struct indexing_state){buffer_slice(&stopped_at), stopped_at.size == 0};
        schema_encode(&state_schema, &state, &next);
        store_put_state(batch, INDEXING_FORMAT, buffer_slice(&next));
        if (store_commit(store, batch, state.done, err) < 0)
            return err->code;
    }
    store->due_is_indexed = state.done;
    return !state.done;
}

int store_index_due(struct store *store, int64_t until_ms, struct error *err)
{
    /* Until its level is raised, an earlier release may yet write to it. */
    if (store->due_is_indexed || store->identity.feature_level < FEATURE_LEVEL)
        return 0;
    if (store_use(store, err) < 0)
        return err->code;
    int more = index_some(store, until_ms, err);
    store_unuse(store);
    return more;
}
