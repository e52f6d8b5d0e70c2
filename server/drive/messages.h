/* messages.h - the drive's side of shard_calls.h: it reads the calls and builds the replies. Pure. */
#ifndef TARN_DRIVE_MESSAGES_H
#define TARN_DRIVE_MESSAGES_H

#include "tarn/shard_calls.h"

/* All shard calls draw on one set of fields. */
struct shard_call {
    struct shard_location location;
    struct slice header;
    uint64_t offset, size, ahead, behind, contiguous_bytes, attempt;
    bool seal, background, frees_space;
    VECTOR(struct shard_ref) shards;
};

/* It bounds every offset, so sums of them cannot overflow. */
extern const struct schema shard_call_schema;
/* The replies to a write, and to the two listings. Pages that are written one after another read as one. */
extern const struct schema shard_location_schema, segment_page_schema, shard_page_schema;

void shard_reply_fates(const enum shard_fate *fates, size_t count, struct buffer *head);

#endif
