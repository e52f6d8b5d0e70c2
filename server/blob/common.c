#include "server/blob/common.h"

_Static_assert(PROFILE_SHARDS_MAX == ERASURE_SHARDS_MAX, "a set of shards is one mask");

int layout_geometry(const struct blob_layout *layout, struct geometry *out, struct error *err)
{
    struct geometry geometry = {
        .k = layout->k,
        .m = layout->m,
        .unit_bytes = layout->unit_bytes,
        .size = layout->stored_size,
        .salt = layout->salt,
    };
    const char *unknown = NULL;

    if (layout->codec != CODEC_CAUCHY_RS)
        unknown = "codec";
    else if (layout->checksum != CHECKSUM_CRC32C_32K)
        unknown = "checksum";
    else if (layout->transform != TRANSFORM_NONE || layout->size != layout->stored_size)
        unknown = "transform";
    else if (layout->unknown.critical)
        unknown = "critical field";
    else if (!geometry_is_sound(&geometry))
        unknown = "geometry";
    *out = geometry;
    if (unknown)
        return error_set(err, ERR_UNSUPPORTED, "the blob has a %s that this version of tarn does not know",
                         unknown);
    return 0;
}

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
