/* shard.c - the encodings of a blob's layout and owner, and of a shard's header. */
#include "tarn/shard.h"

#include "tarn/shard_calls.h"

#define LAYOUT_SHARDS_MAX 32
#define LAYOUT_UNIT_BYTES_MAX (64 * MIB)
#define LAYOUT_BYTES_MAX TIB

enum {
    LAYOUT_ID = 1,
    LAYOUT_CODEC,
    LAYOUT_K,
    LAYOUT_M,
    LAYOUT_UNIT,
    LAYOUT_CHECKSUM,
    LAYOUT_SALT,
    LAYOUT_TRANSFORM,
    LAYOUT_SIZE,
    LAYOUT_STORED_SIZE,
};

enum {
    OWNER_BUCKET = 1,
    OWNER_KEY,
    OWNER_UPLOAD,
    OWNER_PART,
};

enum {
    HEADER_LAYOUT = 1,
    HEADER_OWNER,
    HEADER_INDEX,
    HEADER_DATA_BYTES,
    HEADER_EXPIRY,
};

void blob_layout_encode(const struct blob_layout *layout, struct buffer *out)
{
    field_put_bytes(out, LAYOUT_ID, slice_of(layout->id, sizeof layout->id));
    field_put_nonzero(out, LAYOUT_CODEC, layout->codec);
    field_put_nonzero(out, LAYOUT_K, layout->k);
    field_put_nonzero(out, LAYOUT_M, layout->m);
    field_put_nonzero(out, LAYOUT_UNIT, layout->unit_bytes);
    field_put_nonzero(out, LAYOUT_CHECKSUM, layout->checksum);
    field_put_nonzero(out, LAYOUT_SALT, layout->salt);
    field_put_nonzero(out, LAYOUT_TRANSFORM, layout->transform);
    field_put_nonzero(out, LAYOUT_SIZE, layout->size);
    field_put_nonzero(out, LAYOUT_STORED_SIZE, layout->stored_size);
    buffer_add(out, layout->unknown.raw);
}

static int check_layout(const struct blob_layout *layout, struct error *err)
{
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

int blob_layout_decode(struct slice message, struct arena *arena, struct blob_layout *out, struct error *err)
{
    struct field_reader in = field_read(message);
    struct blob_layout layout = {0};

    while (field_next(&in))
        switch (in.number) {
        case LAYOUT_ID:
            field_fixed(&in, layout.id, sizeof layout.id);
            break;
        case LAYOUT_CODEC:
            layout.codec = (enum blob_codec)field_u32(&in);
            break;
        case LAYOUT_K:
            layout.k = (uint32_t)field_at_most(&in, LAYOUT_SHARDS_MAX);
            break;
        case LAYOUT_M:
            layout.m = (uint32_t)field_at_most(&in, LAYOUT_SHARDS_MAX);
            break;
        case LAYOUT_UNIT:
            layout.unit_bytes = (uint32_t)field_at_most(&in, LAYOUT_UNIT_BYTES_MAX);
            break;
        case LAYOUT_CHECKSUM:
            layout.checksum = (enum blob_checksum)field_u32(&in);
            break;
        case LAYOUT_SALT:
            layout.salt = field_u64(&in);
            break;
        case LAYOUT_TRANSFORM:
            layout.transform = (enum blob_transform)field_u32(&in);
            break;
        case LAYOUT_SIZE:
            layout.size = field_at_most(&in, LAYOUT_BYTES_MAX);
            break;
        case LAYOUT_STORED_SIZE:
            layout.stored_size = field_at_most(&in, LAYOUT_BYTES_MAX);
            break;
        default:
            field_keep(&in, arena, &layout.unknown);
        }
    if (field_finish(&in, "a blob's layout", err) < 0 || check_layout(&layout, err) < 0)
        return err->code;
    *out = layout;
    return 0;
}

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

void blob_owner_encode(const struct blob_owner *owner, struct buffer *out)
{
    field_put_nonzero(out, OWNER_BUCKET, owner->bucket);
    field_put_nonempty(out, OWNER_KEY, owner->key);
    field_put_nonempty(out, OWNER_UPLOAD, owner->upload);
    field_put_nonzero(out, OWNER_PART, owner->part);
    buffer_add(out, owner->unknown.raw);
}

int blob_owner_decode(struct slice message, struct arena *arena, struct blob_owner *out, struct error *err)
{
    struct field_reader in = field_read(message);
    struct blob_owner owner = {0};

    while (field_next(&in))
        switch (in.number) {
        case OWNER_BUCKET:
            owner.bucket = field_u64(&in);
            break;
        case OWNER_KEY:
            owner.key = field_bytes(&in);
            break;
        case OWNER_UPLOAD:
            owner.upload = field_bytes(&in);
            break;
        case OWNER_PART:
            owner.part = field_u32(&in);
            break;
        default:
            field_keep(&in, arena, &owner.unknown);
        }
    if (field_finish(&in, "a blob's owner", err) < 0)
        return err->code;
    *out = owner;
    return 0;
}

void shard_header_encode(const struct shard_header *header, struct buffer *out)
{
    size_t mark = field_begin_nested(out, HEADER_LAYOUT);

    blob_layout_encode(&header->layout, out);
    field_end_nested(out, mark);
    mark = field_begin_nested(out, HEADER_OWNER);
    blob_owner_encode(&header->owner, out);
    field_end_nested(out, mark);
    field_put_nonzero(out, HEADER_INDEX, header->index);
    field_put_nonzero(out, HEADER_DATA_BYTES, header->data_bytes);
    field_put_nonzero(out, HEADER_EXPIRY, header->expiry_us);
    buffer_add(out, header->unknown.raw);
}

int shard_header_decode(struct slice message, struct arena *arena, struct shard_header *out,
                        struct error *err)
{
    struct field_reader in = field_read(message);
    struct shard_header header = {0};
    struct slice layout = {0};
    struct slice owner = {0};

    while (field_next(&in))
        switch (in.number) {
        case HEADER_LAYOUT:
            layout = field_bytes(&in);
            break;
        case HEADER_OWNER:
            owner = field_bytes(&in);
            break;
        case HEADER_INDEX:
            header.index = field_u32(&in);
            break;
        case HEADER_DATA_BYTES:
            header.data_bytes = field_at_most(&in, SHARD_DATA_BYTES_MAX);
            break;
        case HEADER_EXPIRY:
            header.expiry_us = field_u64(&in);
            break;
        default:
            field_keep(&in, arena, &header.unknown);
        }
    if (field_finish(&in, "a shard's header", err) < 0 ||
        blob_layout_decode(layout, arena, &header.layout, err) < 0 ||
        blob_owner_decode(owner, arena, &header.owner, err) < 0)
        return err->code;
    if (header.index >= header.layout.k + header.layout.m || header.data_bytes == 0)
        return error_set(err, ERR_CORRUPT, "a shard's header does not fit its blob's geometry");
    *out = header;
    return 0;
}
