/* blob.c - a blob as records hold it. */
#include "server/blob/common.h"

enum {
    BLOB_LAYOUT = 1,
    BLOB_SHARDS = 2,
    BLOB_WANTED_K = 3,
    BLOB_WANTED_M = 4,
};

void blob_encode(const struct blob *blob, struct buffer *out)
{
    size_t mark = field_begin_nested(out, BLOB_LAYOUT);

    blob_layout_encode(&blob->layout, out);
    field_end_nested(out, mark);

    mark = field_begin_nested(out, BLOB_SHARDS);
    for (uint32_t i = 0; i < blob_width(blob); i++) {
        varint_put(out, blob->shards[i].drive);
        varint_put(out, blob->shards[i].segment);
        varint_put(out, blob->shards[i].offset);
    }
    field_end_nested(out, mark);

    field_put_nonzero(out, BLOB_WANTED_K, blob->wanted.k);
    field_put_nonzero(out, BLOB_WANTED_M, blob->wanted.m);
    buffer_add(out, blob->unknown.raw);
}

static bool unpack_locations(struct slice packed, struct shard_location *out, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        uint64_t drive = 0;

        if (!varint_take(&packed, &drive) || drive > UINT32_MAX || !varint_take(&packed, &out[i].segment) ||
            !varint_take(&packed, &out[i].offset))
            return false;
        out[i].drive = (uint32_t)drive;
    }
    return packed.size == 0;
}

int blob_decode(struct slice message, struct arena *arena, struct blob *out, struct error *err)
{
    struct field_reader in = field_read(message);
    struct blob blob = {0};
    struct slice layout = {0};
    struct slice locations = {0};

    while (field_next(&in)) {
        switch (in.number) {
        case BLOB_LAYOUT:
            layout = field_bytes(&in);
            break;
        case BLOB_SHARDS:
            locations = field_bytes(&in);
            break;
        case BLOB_WANTED_K:
            blob.wanted.k = (uint32_t)field_at_most(&in, PROFILE_SHARDS_MAX);
            break;
        case BLOB_WANTED_M:
            blob.wanted.m = (uint32_t)field_at_most(&in, PROFILE_SHARDS_MAX);
            break;
        default:
            field_keep(&in, arena, &blob.unknown);
        }
    }
    if (field_finish(&in, "a blob", err) < 0 || blob_layout_decode(layout, arena, &blob.layout, err) < 0)
        return err->code;

    blob.shards = ARENA_ARRAY(arena, struct shard_location, blob_width(&blob));
    if (!unpack_locations(locations, blob.shards, blob_width(&blob)))
        return error_set(err, ERR_CORRUPT, "a blob does not list its %u shards", blob_width(&blob));
    *out = blob;
    return 0;
}

uint32_t present_shards(const struct blob *blob)
{
    uint32_t present = 0;

    for (uint32_t i = 0; i < blob_width(blob); i++)
        if (blob->shards[i].drive != 0)
            present |= mask_bit(i);
    return present;
}

bool blob_is_degraded(const struct blob *blob)
{
    return mask_count(present_shards(blob)) < blob_width(blob);
}

uint64_t blob_raw_bytes(const struct blob *blob)
{
    struct geometry geometry;
    struct error ignored;
    uint64_t data_bytes = layout_geometry(&blob->layout, &geometry, &ignored) == 0
                              ? geometry_shard_bytes(&geometry)
                              : blob->layout.stored_size / blob->layout.k;

    return mask_count(present_shards(blob)) * shard_span(data_bytes);
}
