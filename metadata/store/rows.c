/* rows.c - how rows, pages, their indexes and the counters lie in the engine. */
#include "metadata/store/store_private.h"
#include "tarn/base/bytes.h"
#include "tarn/base/clock.h"
#include "tarn/base/level.h"

/* The key of a page is the row's key and the id. While it is staged, the same key is in the index
 * SPACE_STAGED. */
struct page_key {
    uint8_t bytes[1 + ROW_KEY_BYTES_MAX + 8];
    struct slice page, entry;
};

static void page_key_init(struct page_key *out, struct slice key, uint64_t page_id)
{
    out->bytes[0] = SPACE_STAGED;
    memcpy(out->bytes + 1, key.data, key.size);
    store_be64(out->bytes + 1 + key.size, page_id);
    out->entry = slice_of(out->bytes, 1 + key.size + 8);
    out->page = slice_skip(out->entry, 1);
}

static int load(struct store *store, enum kv_family family, struct slice key, struct arena *arena,
                struct slice *out, struct error *err)
{
    SCOPED(buffer) value = {0};
    int found = kv_get(store->kv, family, key, &value, err);

    *out = found > 0 ? arena_copy(arena, buffer_slice(&value)) : (struct slice){0};
    return found;
}

int store_decode_row(struct slice encoded, struct arena *arena, struct row *out, struct error *err)
{
    int status = encoded.size > 0 ? row_decode(encoded, arena, out, err) : ERR_CORRUPT;

    if (status != ERR_CORRUPT)
        return status;
    *out = (struct row){.ballot = {1, 0}, .record.exists = true, .damaged = true};
    return 0;
}

int store_peek_row(struct store *store, struct slice key, struct arena *arena, struct row *out,
                   struct error *err)
{
    struct slice encoded;
    int found = load(store, KV_ROWS_AND_SHELF, key, arena, &encoded, err);

    *out = (struct row){0};
    return found <= 0 ? found : store_decode_row(encoded, arena, out, err);
}

int store_load_row(struct store *store, struct slice key, struct arena *arena, struct row *out,
                   struct error *err)
{
    struct slice encoded;
    int listed = load(store, KV_ROWS, key, arena, &encoded, err);
    int shelved = listed == 0 ? load(store, KV_SHELF, key, arena, &encoded, err) : 0;

    if (listed == 0 && shelved == 0)
        shelved = load(store, KV_UNLISTED, key, arena, &encoded, err);
    *out = (struct row){0};
    if (listed < 0 || shelved < 0 || ((listed || shelved) && store_decode_row(encoded, arena, out, err) < 0))
        return err->code;
    out->shelved = shelved;
    return 0;
}

bool store_can_shelve(const struct store *store, struct slice key, const struct row *row)
{
    /* Level 1 would not find an unlisted record. */
    return row_is_shelvable(key, row) &&
           (!row->record.exists || store->identity.feature_level >= FEATURE_LEVEL);
}

int store_load_page(struct store *store, struct slice key, uint64_t page_id, struct arena *arena,
                    struct slice *out, struct error *err)
{
    struct page_key at;

    page_key_init(&at, key, page_id);
    return load(store, KV_PAGES, at.page, arena, out, err);
}

int store_has_staged(struct store *store, struct slice key, uint64_t page_id, struct error *err)
{
    struct page_key at;

    page_key_init(&at, key, page_id);
    return kv_get(store->kv, KV_NOTES, at.entry, NULL, err);
}

void batch_put_page(struct kv_batch *batch, struct slice key, uint64_t page_id, struct slice bytes)
{
    struct page_key at;

    page_key_init(&at, key, page_id);
    kv_batch_put(batch, KV_PAGES, at.page, bytes);
}

static void batch_delete_page(struct kv_batch *batch, struct slice key, uint64_t page_id)
{
    struct page_key at;

    page_key_init(&at, key, page_id);
    kv_batch_delete(batch, KV_PAGES, at.page);
}

void batch_index_staged(struct kv_batch *batch, struct slice key, uint64_t page_id)
{
    struct page_key at;
    uint8_t staged_ms[8];

    page_key_init(&at, key, page_id);
    store_le64(staged_ms, (uint64_t)clock_wall_ms());
    kv_batch_put(batch, KV_NOTES, at.entry, slice_of(staged_ms, sizeof staged_ms));
}

void batch_unindex_staged(struct kv_batch *batch, struct slice key, uint64_t page_id)
{
    struct page_key at;

    page_key_init(&at, key, page_id);
    kv_batch_delete(batch, KV_NOTES, at.entry);
}

/* The index sorts by ballot, so the oldest tombstones come first. */
static void index_tombstone(struct kv_batch *batch, struct slice key, struct ballot ballot, bool present)
{
    SCOPED(buffer) entry = {0};

    buffer_add_byte(&entry, SPACE_TOMBSTONES);
    store_be64(buffer_extend(&entry, 8), ballot.time_us);
    store_be64(buffer_extend(&entry, 8), ballot.proposer);
    buffer_add(&entry, key);
    if (present)
        kv_batch_put(batch, KV_NOTES, buffer_slice(&entry), SLICE(""));
    else
        kv_batch_delete(batch, KV_NOTES, buffer_slice(&entry));
}

void batch_count_usage(struct kv_batch *batch, struct slice key, uint32_t partition, const struct usage *old,
                       const struct usage *next)
{
    uint8_t counter_key[COUNTER_KEY_BYTES], differences[8 * USAGE_COUNTERS];

    if (memcmp(old, next, sizeof *old) == 0)
        return;
    store_be64(counter_key, row_key_parse(key).bucket);
    store_be32(counter_key + 8, partition);
    for (size_t i = 0; i < USAGE_COUNTERS; i++)
        store_le64(differences + 8 * i, next->of[i] - old->of[i]);
    kv_batch_add(batch, slice_of(counter_key, sizeof counter_key), slice_of(differences, sizeof differences));
}

static enum kv_family family_of(const struct row *row)
{
    if (!row->shelved)
        return KV_ROWS;
    return row->record.exists ? KV_UNLISTED : KV_SHELF;
}

void batch_replace_row(struct kv_batch *batch, struct slice key, uint32_t partition, const struct row *old,
                       const struct row *next)
{
    if (!row_is_absent(next))
        kv_batch_put(batch, family_of(next), key, next->encoded);
    /* It counts as existing, but may have been a tombstone. */
    if (old->damaged && old->shelved && family_of(next) != KV_SHELF)
        kv_batch_delete(batch, KV_SHELF, key);
    if (!row_is_absent(old) && (row_is_absent(next) || family_of(old) != family_of(next)))
        kv_batch_delete(batch, family_of(old), key);
    if (ballot_equal(old->ballot, next->ballot))
        return;
    batch_index_due(batch, key, old, next);
    if (row_is_tombstone(old))
        index_tombstone(batch, key, old->ballot, false);
    if (row_is_tombstone(next))
        index_tombstone(batch, key, next->ballot, true);
    for (size_t i = 0; i < old->record.page_count; i++)
        if (!row_names_page(next, old->record.page_ids[i]))
            batch_delete_page(batch, key, old->record.page_ids[i]);
    /* Most likely a damaged row is being replaced by what it was. */
    if (!old->damaged)
        batch_count_usage(batch, key, partition, &old->record.usage, &next->record.usage);
}

static int unindex_unless_held(struct store *store, struct slice key, struct ballot ballot, struct error *err)
{
    LOCK_SCOPE(&slot_of(store, key)->lock);
    SCOPED(arena) arena = {0};
    struct row row;

    if (store_load_row(store, key, &arena, &row, err) < 0)
        return err->code;
    if (row.damaged || ballot_equal(row.ballot, ballot))
        return 0;
    struct kv_batch *batch = kv_batch_new(store->kv);
    index_tombstone(batch, key, ballot, false);
    return store_commit(store, batch, false, err);
}

int store_unindex_lost_tombstone(struct store *store, struct slice key, struct ballot ballot,
                                 struct error *err)
{
    if (store_use(store, err) < 0)
        return err->code;
    int status = unindex_unless_held(store, key, ballot, err);
    store_unuse(store);
    return status;
}

/* ---- Orphan pages ---- */

struct orphan_sweep {
    struct store *store;
    int64_t age_ms;
    int dropped; /* or an error */
    struct error *err;
};

/* An accept that was about to name the page finds it missing, and has it staged again. */
static int drop_if_staged(struct store *store, struct slice key, uint64_t page_id, struct error *err)
{
    LOCK_SCOPE(&slot_of(store, key)->lock);
    int staged = store_has_staged(store, key, page_id, err);

    if (staged <= 0)
        return staged;
    struct kv_batch *batch = kv_batch_new(store->kv);
    batch_delete_page(batch, key, page_id);
    batch_unindex_staged(batch, key, page_id);
    return store_commit(store, batch, false, err) < 0 ? err->code : 1;
}

static bool sweep_entry(struct slice entry, struct slice value, void *context)
{
    struct orphan_sweep *sweep = context;
    struct slice key = slice_take(slice_skip(entry, 1), entry.size - 1 - 8);

    if (value.size < 8 || entry.size < 1 + 8 || !row_key_is_valid(key) ||
        clock_wall_ms() - (int64_t)load_le64(value.data) < sweep->age_ms)
        return true;
    int dropped = drop_if_staged(sweep->store, key, load_be64(key.data + key.size), sweep->err);
    sweep->dropped = dropped < 0 ? dropped : sweep->dropped + dropped;
    return dropped >= 0;
}

int store_drop_orphan_pages(struct store *store, int64_t age_ms, struct error *err)
{
    struct orphan_sweep sweep = {.store = store, .age_ms = age_ms, .err = err};
    const uint8_t from = SPACE_STAGED, end = SPACE_STAGED + 1;

    if (store_use(store, err) < 0)
        return err->code;
    int status =
        kv_scan(store->kv, KV_NOTES, slice_of(&from, 1), slice_of(&end, 1), sweep_entry, &sweep, err);
    store_unuse(store);
    return status < 0 ? status : sweep.dropped;
}
