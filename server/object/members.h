/* members.h - the table at the end of a contiguous blob, which says whose bytes it holds. With it, the drives
 * alone can tell where a range lies if its extent's record is lost. */
#ifndef TARN_OBJECT_MEMBERS_H
#define TARN_OBJECT_MEMBERS_H

#include "tarn/blob.h"

#define MEMBER_TABLE_BYTES_MAX (16 * MIB)

struct extent_member {
    uint8_t origin[BLOB_LINEAGE_BYTES]; /* these two as in a struct extent_range */
    uint64_t origin_offset;
    uint64_t size;
    uint64_t offset;   /* logical, in the extent */
    uint64_t position; /* in the blob */
};

/* By position. They lie back to back, from the blob's start up to the table. */
struct extent_members {
    struct extent_member *items;
    size_t count, capacity;
};

/* Appends the bytes that follow the last member. */
void members_encode(const struct extent_members *members, struct buffer *out);
/* ERR_CORRUPT if the blob does not end in a table that fits it. */
int members_read(struct session *session, const struct blob *blob, struct arena *arena,
                 struct extent_members *out, struct error *err) MUST_CHECK;

#endif
