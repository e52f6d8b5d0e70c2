/* version.h - one version of an object, and one part, as records hold them. Pure.
 * Encoders append the fields of a nested message. Decoders' results live in `arena` and in the message. */
#ifndef TARN_OBJECT_VERSION_H
#define TARN_OBJECT_VERSION_H

#include "server/object/attributes.h"
#include "server/object/names.h"

#define UPLOAD_ID_BYTES 16

/* Records store these values. */
enum body_kind {
    BODY_EMPTY = 0,
    BODY_INLINE = 1, /* one page, with the bytes */
    BODY_BLOB = 2,
    BODY_PARTS = 3, /* pages of parts, in order */
};

/* A page belongs to one version alone. It is either in the stores, or "loose": carried in `bytes`. */
struct body_page {
    uint64_t id; /* 0 if loose */
    struct slice bytes;
    uint64_t page_size;
    uint64_t covers; /* how many of the object's bytes */
    uint32_t part_count;
    struct unknown_fields unknown;
};

struct version {
    struct version_name name;
    bool delete_marker;
    uint64_t size;
    struct slice etag;
    int64_t modified_ms, noncurrent_ms;
    struct checksum checksum;
    enum checksum_type checksum_type;
    struct object_attributes attributes;

    enum body_kind body;
    uint64_t raw_bytes; /* on the drives */
    struct slice blob;  /* encoded */
    VECTOR(struct body_page) pages;
    uint32_t part_count;
    struct slice upload; /* whose parts these are */
    struct unknown_fields unknown;
};

struct part {
    struct part_info info;
    struct slice blob; /* encoded; empty for an empty part */
    uint64_t raw_bytes;
    struct unknown_fields unknown;
};

extern const struct schema version_schema, part_schema;

void version_encode(const struct version *version, struct buffer *out);
int version_decode(struct slice message, struct arena *arena, struct version *out,
                   struct error *err) MUST_CHECK;
/* The order alone, without decoding the rest. 0 if the message is damaged. */
uint64_t version_peek_order(struct slice message);
/* ERR_UNSUPPORTED if a newer tarn left a critical field in it. */
int version_check_understood(const struct version *version, struct error *err) MUST_CHECK;
int unknown_check_understood(const struct unknown_fields *unknown, struct error *err) MUST_CHECK;
/* Borrows from the version. */
struct object_info version_info(const struct version *version, bool is_latest);

#endif
