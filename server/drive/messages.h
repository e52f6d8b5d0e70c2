/* messages.h - the drive's side of shard_calls.h: it reads the calls and builds the replies. Pure. */
#ifndef TARN_DRIVE_MESSAGES_H
#define TARN_DRIVE_MESSAGES_H

#include "tarn/shard_calls.h"

/* All shard calls draw on one set of fields. */
struct shard_call {
    struct shard_location location;
    uint8_t blob_id[16];
    struct slice header;
    uint64_t offset, size, ahead, behind, attempt;
    bool seal;
    VECTOR(struct shard_ref) shards;
};

/* Bounds every offset, so sums of them cannot overflow. Results live in `arena` and in `head`. */
int shard_call_decode(struct slice head, struct arena *arena, struct shard_call *out,
                      struct error *err) MUST_CHECK;

void shard_reply_location(const struct shard_location *location, struct buffer *head);
void shard_reply_fates(const enum shard_fate *fates, size_t count, struct buffer *head);
void shard_reply_add_segment(uint64_t segment, struct buffer *head);
void shard_reply_add_shard(uint64_t offset, const struct shard_header *header, bool writing,
                           struct buffer *head);
/* Marks a page as not the last. */
void shard_reply_more(uint64_t next, struct buffer *head);

#endif
