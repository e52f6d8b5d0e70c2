/* shard.c - the encodings of a blob's layout and owner, and of a shard's header. */
#include "tarn/shard.h"

#include "tarn/shard_calls.h"

#define LAYOUT_SHARDS_MAX 32
#define LAYOUT_UNIT_BYTES_MAX (64 * MIB)
#define LAYOUT_BYTES_MAX TIB

static int check_layout(const void *value, struct error *err)
{
    const struct blob_layout *layout = value;

    if (layout->k == 0 || layout->k + layout->m > LAYOUT_SHARDS_MAX || layout->unit_bytes == 0 ||
        !layout->codec || !layout->checksum)
        return error_set(err, ERR_CORRUPT, "a blob's geometry is impossible (%u+%u, units of %u bytes)",
                         layout->k, layout->m, layout->unit_bytes);
    if (layout->codec != CODEC_CAUCHY_RS || layout->checksum != CHECKSUM_CRC32C_32K ||
        layout->transform != TRANSFORM_NONE)
        return error_set(err, ERR_UNSUPPORTED,
                         "a blob needs a newer tarn (codec %u, checksum %u, transform %u)", layout->codec,
                         layout->checksum, layout->transform);
    if (layout->stored_size != layout->size)
        return error_set(err, ERR_CORRUPT, "a blob without a transform has two different lengths");
    return 0;
}

static const struct field layout_fields[] = {
    FIELD(1, blob_layout, id),
    FIELD(2, blob_layout, codec),
    FIELD(3, blob_layout, k, .max = LAYOUT_SHARDS_MAX),
    FIELD(4, blob_layout, m, .max = LAYOUT_SHARDS_MAX),
    FIELD(5, blob_layout, unit_bytes, .max = LAYOUT_UNIT_BYTES_MAX),
    FIELD(6, blob_layout, checksum),
    FIELD(7, blob_layout, salt),
    FIELD(8, blob_layout, transform),
    FIELD(9, blob_layout, size, .max = LAYOUT_BYTES_MAX),
    FIELD(10, blob_layout, stored_size, .max = LAYOUT_BYTES_MAX),
    FIELD(11 | FIELD_CRITICAL, blob_layout, contiguous),
};
SCHEMA(blob_layout_schema, blob_layout, layout_fields, "a blob's layout",
       .unknown = KEPT_IN(blob_layout, unknown), .check = check_layout);

int layout_geometry(const struct blob_layout *layout, struct geometry *out, struct error *err)
{
    struct geometry geometry = {
        .k = layout->k,
        .m = layout->m,
        .unit_bytes = layout->unit_bytes,
        .size = layout->stored_size,
        .salt = layout->salt,
        .contiguous = layout->contiguous,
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

static const struct field owner_fields[] = {
    FIELD(1, blob_owner, bucket),
    FIELD(2, blob_owner, key),
    FIELD(3, blob_owner, upload),
    FIELD(4, blob_owner, part),
    FIELD(5 | FIELD_CRITICAL, blob_owner, extent, .present = KEPT_IN(blob_owner, has_extent)),
};
SCHEMA(blob_owner_schema, blob_owner, owner_fields, "a blob's owner",
       .unknown = KEPT_IN(blob_owner, unknown));

static bool header_fits_layout(const void *value)
{
    const struct shard_header *header = value;

    return header->index < header->layout.k + header->layout.m && header->data_bytes > 0;
}

static const struct field header_fields[] = {
    FIELD(1, shard_header, layout, .schema = &blob_layout_schema, .always = true),
    FIELD(2, shard_header, owner, .schema = &blob_owner_schema, .always = true),
    FIELD(3, shard_header, index),
    FIELD(4, shard_header, data_bytes, .max = SHARD_DATA_BYTES_MAX),
    FIELD(5, shard_header, expiry_us),
};
SCHEMA(shard_header_schema, shard_header, header_fields, "a shard's header",
       .unknown = KEPT_IN(shard_header, unknown), .is_sound = header_fits_layout);
