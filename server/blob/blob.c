/* blob.c - a blob as records hold it. */
#include "server/blob/common.h"

struct listed_blob {
    struct blob blob;
    uint32_t listed; /* how many locations were decoded */
};

static void pack_locations(const void *value, struct buffer *out)
{
    const struct blob *blob = &((const struct listed_blob *)value)->blob;

    for (uint32_t i = 0; i < blob_width(blob); i++) {
        varint_put(out, blob->shards[i].drive);
        varint_put(out, blob->shards[i].segment);
        varint_put(out, blob->shards[i].offset);
    }
}

/* The layout, which gives their number, has come before. */
static bool unpack_locations(struct slice packed, struct arena *arena, void *value)
{
    struct listed_blob *out = value;

    out->listed = blob_width(&out->blob);
    out->blob.shards = ARENA_ARRAY(arena, struct shard_location, out->listed);
    for (uint32_t i = 0; i < out->listed; i++) {
        struct shard_location *shard = &out->blob.shards[i];
        uint64_t drive = 0;

        if (!varint_take(&packed, &drive) || drive > UINT32_MAX || !varint_take(&packed, &shard->segment) ||
            !varint_take(&packed, &shard->offset))
            return false;
        shard->drive = (uint32_t)drive;
    }
    return packed.size == 0;
}

static bool lists_every_shard(const void *value)
{
    const struct listed_blob *blob = value;

    return blob->listed > 0 && blob->listed == blob_width(&blob->blob);
}

static const struct codec locations_codec = {pack_locations, unpack_locations};

static const struct field blob_fields[] = {
    FIELD(1, listed_blob, blob.layout, .schema = &blob_layout_schema),
    FIELD_OF_ALL(2, .codec = &locations_codec, .always = true),
    FIELD(3, listed_blob, blob.wanted.k, .max = PROFILE_SHARDS_MAX),
    FIELD(4, listed_blob, blob.wanted.m, .max = PROFILE_SHARDS_MAX),
};
static SCHEMA(blob_schema, listed_blob, blob_fields, "a blob", .unknown = KEPT_IN(listed_blob, blob.unknown),
              .is_sound = lists_every_shard);

void blob_encode(const struct blob *blob, struct buffer *out)
{
    schema_encode(&blob_schema, &(struct listed_blob){.blob = *blob}, out);
}

int blob_decode(struct slice message, struct arena *arena, struct blob *out, struct error *err)
{
    struct listed_blob decoded;

    if (schema_decode(&blob_schema, message, arena, &decoded, err) < 0)
        return err->code;
    *out = decoded.blob;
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
