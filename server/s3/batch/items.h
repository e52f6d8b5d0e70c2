/* items.h - the body of a batched read, parsed. Pure. */
#ifndef SERVER_S3_BATCH_ITEMS_H
#define SERVER_S3_BATCH_ITEMS_H

#include "tarn/base/error.h"
#include "tarn/base/memory.h"

#define BATCH_ITEMS_MAX 10000
#define BATCH_BODY_BYTES_MAX (4 * MIB)
#define BATCH_MEMBER_BYTES_MAX 4096

/* Text is UTF-8 without NUL, and is absent or not empty. */
struct batch_item {
    struct slice key, version_id, etag, member;
    int64_t offset;
    uint64_t length; /* UINT64_MAX if there is none */
};

struct batch_items {
    struct batch_item *items;
    size_t count;
    bool errors_are_entries;
};

/* The result lives in `arena`. Meanwhile it takes up to 80 times the body's size, and at most 12 MiB more
 * than twice that size. */
int batch_items_parse(struct slice body, struct arena *arena, struct batch_items *out,
                      struct error *err) MUST_CHECK;

struct byte_range {
    uint64_t offset, size;
};

/* What the item takes of something of this size. */
struct byte_range batch_item_clip(const struct batch_item *item, uint64_t size);

#endif
