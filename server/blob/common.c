#include "server/blob/common.h"

_Static_assert(PROFILE_SHARDS_MAX == ERASURE_SHARDS_MAX, "a set of shards is one mask");

int call_to_drive(const struct session *session, uint32_t drive, enum shard_method method,
                  struct peer_call *out, struct error *err)
{
    const struct catalog *newest = NULL;
    const struct catalog *catalog = session->catalog;

    /* Repair may have moved the shard to a drive that joined after the session began. */
    if (!catalog_drive(catalog, drive))
        catalog = newest = cluster_catalog(session->cluster);

    const struct device_entry *entry = catalog_drive(catalog, drive);
    bool found = entry != NULL;

    *out = (struct peer_call){
        .node = found ? entry->node : 0,
        .method = (uint8_t)method,
        .revision = catalog->revision,
        .deadline_ms = clock_monotonic_ms() + SHARD_CALL_MS,
    };
    if (newest)
        catalog_drop(newest);
    return found ? 0 : error_set(err, ERR_NOT_FOUND, "drive %u is not in the cluster", drive);
}

struct chunk *take_spare_memory(struct pool *pool, size_t size, unsigned percent_max)
{
    struct chunk *chunk = NULL;
    struct error ignored;

    if (pool_bytes_used(pool) + size > pool_bytes_max(pool) / 100 * percent_max)
        return NULL;
    return pool_take(pool, size, 0, &chunk, &ignored) < 0 ? NULL : chunk;
}
