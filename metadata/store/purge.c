/* purge.c - removes whole partitions from a store. */
#include <stdlib.h>

#include "metadata/store/membership.h"
#include "tarn/base/clock.h"

#define PURGE_BATCH_ROWS 1024
#define PURGE_SLICE_MS 100

struct purge {
    struct store *store;
    const bool *doomed;
    uint32_t partition_count;
    const struct partition *joined; /* NULL, or all of them, for what they salvage */
    struct kv_batch *batch;
    size_t rows, visits;
    int64_t until_ms;
    struct buffer stopped_at;
    int status;
    struct error *err;
};

static bool purge_row(struct slice key, struct slice value, void *context)
{
    struct purge *purge = context;
    uint32_t partition = row_key_partition(key, purge->partition_count);
    SCOPED(arena) arena = {0};
    struct row row;

    if (++purge->visits % PURGE_BATCH_ROWS == 0 && clock_monotonic_ms() >= purge->until_ms) {
        buffer_add(&purge->stopped_at, key);
        return false;
    }
    if (!purge->doomed[partition])
        return true;
    purge->status = store_decode_row(value, &arena, &row, purge->err);
    if (purge->status < 0)
        return false;
    uint64_t salvage_after_us = purge->joined ? purge->joined[partition].salvage_after_us : 0;
    if (salvage_after_us != 0 && row.ballot.time_us > salvage_after_us && !row.damaged)
        return true;
    batch_replace_row(purge->batch, key, partition, &row, &(struct row){0});
    if (!row.record.exists || row.damaged)
        kv_batch_delete(purge->batch, KV_SHELF, key);
    if (row.damaged || (row.record.exists && row_is_shelvable(key, &row)))
        kv_batch_delete(purge->batch, KV_UNLISTED, key);
    if (++purge->rows % PURGE_BATCH_ROWS == 0) {
        purge->status = store_commit(purge->store, purge->batch, false, purge->err);
        purge->batch = kv_batch_new(purge->store->kv);
    }
    return purge->status == 0;
}

static int purge_from(struct purge purge, struct buffer *position, struct error *err)
{
    struct store *store = purge.store;

    purge.batch = kv_batch_new(store->kv);
    purge.err = err;
    int scanned =
        kv_scan(store->kv, KV_ROWS_AND_SHELF, buffer_slice(position), ROW_KEYS_END, purge_row, &purge, err);

    buffer_release(position);
    *position = purge.stopped_at;
    if (store_commit(store, purge.batch, false, err) < 0 || scanned < 0 || purge.status < 0)
        return error_wrap(err, "cannot purge partitions");
    return position->size == 0;
}

int store_purge(struct store *store, const bool *doomed, uint32_t count, struct buffer *position,
                int64_t until_ms, struct error *err)
{
    return purge_from(
        (struct purge){.store = store, .doomed = doomed, .partition_count = count, .until_ms = until_ms},
        position, err);
}

int store_purge_joined(struct store *store, const bool *doomed, const struct partition_map *map,
                       struct error *err)
{
    SCOPED(buffer) position = {0};

    return purge_from((struct purge){.store = store,
                                     .doomed = doomed,
                                     .partition_count = map->count,
                                     .joined = map->partitions,
                                     .until_ms = INT64_MAX},
                      &position, err);
}

/* ---- Partitions that the store has left ---- */

/* The sync makes the purge durable too. */
static int save_as_purged(struct store *store, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(membership) membership = {0};

    if (membership_load(store, &membership, err) < 0)
        return err->code;
    uint8_t *roles = ARENA_ARRAY(&arena, uint8_t, membership.roles.size + 1);
    for (size_t i = 0; i < membership.roles.size; i++)
        roles[i] = store->left[i] ? ROLE_NONE : membership.roles.data[i];
    membership.roles.data = roles;
    if (membership_save(store, &membership, &(struct entry_changes){0}, err) < 0)
        return err->code;
    free(store->left);
    store->left = NULL;
    return 0;
}

void store_hold_purge(struct store *store, bool held)
{
    LOCK_SCOPE(&store->maintenance);
    store->purge_held = held;
}

int store_purge_left(struct store *store, struct error *err)
{
    if (!store->left || store->purge_held)
        return 0;
    if (store_use(store, err) < 0)
        return err->code;
    int status = store_purge(store, store->left, store->installed.map.count, &store->purge_position,
                             clock_monotonic_ms() + PURGE_SLICE_MS, err);
    if (status == 1)
        status = save_as_purged(store, err);
    store_unuse(store);
    return status;
}
