/* shard.h - what a shard says about itself, and where it lies. Plain data, shared by drives and records. */
#ifndef TARN_SHARD_H
#define TARN_SHARD_H

#include "tarn/base/schema.h"
#include "tarn/erasure.h"

enum blob_codec {
    CODEC_CAUCHY_RS = 1
};
enum blob_checksum {
    CHECKSUM_CRC32C_32K = 1
};
enum blob_transform {
    TRANSFORM_NONE = 0
};

struct blob_layout {
    uint8_t id[16];
    enum blob_codec codec;
    uint32_t k, m;
    uint32_t unit_bytes;
    enum blob_checksum checksum;
    uint64_t salt;
    enum blob_transform transform;
    uint64_t size;        /* as the user sent it */
    uint64_t stored_size; /* after the transform */
    bool contiguous;      /* see struct geometry */
    struct unknown_fields unknown;
};

/* The records that may name a blob: the key's, and for a part also its upload's and its own. A blob that
 * is written for an extent names that, and a key only if the extent adopted the blob from one. */
struct blob_owner {
    uint64_t bucket;
    struct slice key;
    struct slice upload; /* empty unless it is a part */
    uint32_t part;
    bool has_extent;
    uint8_t extent[16];
    struct unknown_fields unknown;
};

struct shard_location {
    uint32_t drive;
    uint64_t segment;
    uint64_t offset; /* of the header block */
};

static inline bool shard_same_place(const struct shard_location *a, const struct shard_location *b)
{
    return a->drive == b->drive && a->segment == b->segment && a->offset == b->offset;
}

struct shard_header {
    struct blob_layout layout;
    struct blob_owner owner;
    uint32_t index;
    uint64_t data_bytes; /* after the header block, checksums included */
    uint64_t expiry_us;  /* ballot time */
    struct unknown_fields unknown;
};

/* ERR_UNSUPPORTED for a layout that this version cannot read. */
int layout_geometry(const struct blob_layout *layout, struct geometry *out, struct error *err) MUST_CHECK;

/* Decoding checks that the geometry is sound. */
extern const struct schema blob_layout_schema, blob_owner_schema, shard_header_schema;

#endif
