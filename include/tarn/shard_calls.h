/* shard_calls.h - the peer calls that drives serve: their heads and replies. Pure.
 *
 * Each encoder appends to the head of a call to the drive's node. They wait for a device, so set run_inline
 * only for SHARD_READ and SHARD_PROBE. A shard's "data" is what follows its header block, block checksums
 * included; drives do not look into it. Any call may fail with ERR_UNAVAILABLE (the drive is offline or
 * stalled), ERR_BUSY (its queue is full), ERR_TIMEOUT or ERR_IO. */
#ifndef TARN_SHARD_CALLS_H
#define TARN_SHARD_CALLS_H

#include "tarn/base/clock.h"
#include "tarn/peer.h"
#include "tarn/shard.h"

enum shard_method {
    SHARD_WRITE = PEER_METHODS_SHARD,
    SHARD_ABANDON,
    SHARD_READ,
    SHARD_DELETE,
    SHARD_LIST,
    SHARD_SEGMENTS,
    SHARD_PROBE,
};

#define SHARD_HEADER_BYTES 4096
#define SHARD_DATA_BYTES_MAX (6 * GIB)

/* What a shard takes in its segment: the header, and the data rounded up to a multiple of that. */
static inline uint64_t shard_span(uint64_t data_bytes)
{
    return ((data_bytes + SHARD_HEADER_BYTES - 1) / SHARD_HEADER_BYTES + 1) * SHARD_HEADER_BYTES;
}

/* ---- SHARD_WRITE: the call's bulk is the data at `offset`, and may be empty ----
 *
 * The first call carries the header, which reserves header->data_bytes; its reply gives the location, which
 * the later calls carry instead. Those may overlap in time and arrive in any order. So a small shard is one
 * call, and a large one can be reserved by an empty call while its first stripe is still being received.
 *
 * A call with `seal` succeeds once every byte of the shard is written and synced; it waits, until its
 * deadline, for calls that it overtook. A call that the queue refuses has done nothing, and may be repeated.
 * Any other failure drops the shard and frees its space. ERR_NO_SPACE: the drive is full. ERR_NOT_FOUND: the
 * reservation is gone. */

/* A reservation that gets no call for this long is dropped. An empty call keeps it. */
#define SHARD_IDLE_MS (15 * MINUTE_MS)

struct shard_write {
    struct shard_location location;    /* the first call sets only the drive */
    const struct shard_header *header; /* in the first call only */
    uint64_t offset;
    bool seal;
    uint64_t attempt; /* in the first call only: random, and new each time that it is sent */
    bool background;  /* see struct session */
    bool frees_space; /* in the first call: it may take half of the drive's reserve */
};

void shard_write_encode(const struct shard_write *write, struct buffer *head);
int shard_write_parse_reply(struct slice head, struct shard_location *out, struct error *err) MUST_CHECK;

/* ---- SHARD_ABANDON: the writer gives up a shard that no record names, sealed or not. No reply ---- */

struct shard_ref {
    struct shard_location location;
    uint8_t blob_id[16];
    struct slice layout; /* encoded; with it, a shard whose header is lost can be told by its data */
};

/* A writer whose first call got no answer knows only the drive, and names that call's `attempt`; else 0. */
void shard_abandon_encode(const struct shard_ref *shard, uint64_t attempt, struct buffer *head);

/* ---- SHARD_PROBE: answers at once. ERR_UNAVAILABLE if the drive is offline or seems to hang. No reply ----
 */

void shard_probe_encode(uint32_t drive, struct buffer *head);

/* ---- SHARD_READ: the reply's bulk is exactly `size` bytes of data ----
 *
 * Nothing is looked up or verified: a deleted shard reads as zeroes, or as ERR_NOT_FOUND once its segment is
 * gone. ERR_CORRUPT if the segment ends too early. */

struct shard_read {
    struct shard_location location;
    uint64_t offset;
    uint64_t size; /* 1 to PEER_BULK_BYTES_MAX */
    /* How many more bytes of this shard the caller will ask for, right after these. The drive reads several
     * MiB of them in the same seek. With 0 it reads nothing beyond the range. */
    uint64_t ahead;
    /* How many bytes right before these the caller is still waiting for. Its calls may overtake each other,
     * and whichever comes first has them all read in order. */
    uint64_t behind;
    /* The size of the shard's data if its blob is contiguous, and else 0. Neighbouring objects lie back to
     * back in such a shard, so the drive reads ahead once it sees them read in a row. */
    uint64_t contiguous_bytes;
    bool background; /* see struct session */
};

void shard_read_encode(const struct shard_read *read, struct buffer *head);

/* ---- SHARD_DELETE: any shards on one node's drives ---- */

#define SHARD_DELETE_BATCH_MAX 1024

/* The values travel. */
enum shard_fate {
    SHARD_GONE = 0,    /* deleted now, or before */
    SHARD_REMAINS = 1, /* its drive is away or failed: try again later */
    SHARD_FOREIGN = 2, /* what lies there is not that blob's, or past telling: nothing was touched */
};

void shard_delete_encode(const struct shard_ref *shards, size_t count, struct buffer *head);
/* Fills one fate for each shard of the call, in order. */
int shard_delete_parse_reply(struct slice head, enum shard_fate *fates, size_t count,
                             struct error *err) MUST_CHECK;

/* ---- SHARD_SEGMENTS and SHARD_LIST: what a drive holds, in order, a page at a time ---- */

struct segment_page {
    VECTOR(uint64_t) segments;
    bool more; /* ask again from the last one + 1 */
};

void shard_segments_encode(uint32_t drive, uint64_t from_segment, struct buffer *head);
int shard_segments_parse_reply(struct slice head, struct arena *arena, struct segment_page *out,
                               struct error *err) MUST_CHECK;

struct listed_shard {
    uint64_t offset;
    struct shard_header header;
    bool writing; /* reserved, and not sealed yet */
};

struct shard_page {
    VECTOR(struct listed_shard) shards; /* those with a valid header; may be none although there is more */
    bool more;
    uint64_t next_offset;
};

/* Lists from->segment, starting at from->offset. ERR_NOT_FOUND if the segment is gone. */
void shard_list_encode(const struct shard_location *from, struct buffer *head);
/* The same call for a page of one block: the shard that lies there, if one does. */
void shard_peek_encode(const struct shard_location *at, struct buffer *head);
/* The results live in `arena` alone. */
int shard_list_parse_reply(struct slice head, struct arena *arena, struct shard_page *out,
                           struct error *err) MUST_CHECK;

/* Whether a failure to read a shard tells against it, and not just against the moment. */
static inline bool shard_error_is_damage(int code)
{
    return code == ERR_CORRUPT || code == ERR_NOT_FOUND || code == ERR_IO;
}

#endif
