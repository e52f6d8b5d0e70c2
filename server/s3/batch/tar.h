/* tar.h - the headers of a batch's tar, and those of a pack's shards. Pure.
 *
 * libarchive cannot write pax records of our own, and converts names by the locale. */
#ifndef SERVER_S3_BATCH_TAR_H
#define SERVER_S3_BATCH_TAR_H

#include "tarn/base/buffer.h"

#define TAR_BLOCK_BYTES ((size_t)512)
#define TAR_TRAILER_BYTES (2 * TAR_BLOCK_BYTES)

static inline size_t tar_padding(uint64_t size)
{
    return (0 - size) % TAR_BLOCK_BYTES;
}

struct tar_entry {
    struct slice key, member; /* no NUL in either */
    uint64_t size;
    int64_t modified_s;
    unsigned error_status; /* unless 0, the entry stands for this error */
    const char *error_code;
};

/* Appends all the blocks that come before the entry's bytes. */
void tar_add_header(struct buffer *out, const struct tar_entry *entry);

/* How many bytes before a member of a shard tell its name and size, and whether they tell these. */
size_t tar_member_header_bytes(struct slice path);
bool tar_is_member_header(struct slice header, struct slice path, uint64_t size);

#endif
