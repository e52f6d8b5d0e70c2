/* extent.h - bytes that many keys share. Thread-safe. Nothing here needs a selected bucket.
 *
 * An extent is a record of its own. It maps logical offsets to blobs, and lists its referrers: the keys that
 * may name ranges of it. A logical offset never stands for other bytes, wherever they move.
 *
 * X1. A referrer enters an extent that is open and holds its range. Only then does its record name the range,
 *     under a ballot below the entry's expiry. Two need no expiry: an upload, whose entry stays while it
 *     lasts, and a frozen body, which counts as naming all of its extent.
 * X2. An entry loses a range only after full rounds on its uploads and then its key, under ballots above its
 *     expiry, have shown that nothing names the range; after the key's older reads have ended; and only if
 *     the entry has not been renewed. A rewrite drops no range that an entry has.
 * X3. The round that removes the last referrer closes the extent for good. An extent is created only if it is
 *     absent, and below its creator's expiry. A closed record outlives every expiry that it was told of.
 * X4. Ownership moves one way: upload, object, extent. The proof that a shard is unnamed asks in that order,
 *     also when the bucket is gone, and compares locations.
 * X5. A key and its extent lie in different partitions. So while any partition is suspended, no entry loses
 *     a range, no extent is rewritten or forgotten, and no shard is proven unnamed.
 *
 * So a range that a record names, or that a read has seen there, is in an entry (X1, X2), is therefore held
 * by an open extent (X2, X3), and its shards stay (X4). Locations do change under a reader, which then fails
 * a salted checksum and asks the extent again. */
#ifndef TARN_EXTENT_H
#define TARN_EXTENT_H

#include "tarn/blob.h"

#define EXTENT_ID_BYTES 16

struct objects;

/* The simulation links its own. */
extern const struct extent_limits {
    int64_t entry_ms;       /* enough for the one round that follows an entry */
    int64_t closed_kept_ms; /* at least */
    int64_t cached_ms;      /* how long a node goes by what it has read of an extent */
    size_t cache_bytes;
    size_t referrers_max;
    size_t referrers_per_page, blobs_per_page;
    uint64_t small_blob_bytes; /* a smaller one costs more seeks or space than it needs to */
} extent_limits;

static inline struct record_key extent_key(const uint8_t id[EXTENT_ID_BYTES])
{
    return (struct record_key){EXTENTS_BUCKET, RECORD_EXTENT, slice_of(id, EXTENT_ID_BYTES)};
}

/* The owner of a blob that is written for an extent. */
struct blob_owner extent_owner(const uint8_t id[EXTENT_ID_BYTES]);

/* X5. */
bool extents_may_shrink(const struct partition_map *map);

/* ---- What an extent holds ---- */

/* The logical bytes from `offset` on lie in a blob, from `position` on. */
struct extent_span {
    uint64_t offset, size, position;
};

struct extent_blob {
    struct blob blob;
    VECTOR(struct extent_span) spans; /* ascending; no two of an extent overlap */
    bool adopted;                     /* it was the source's, and keeps that owner */
    uint32_t part;                    /* if adopted from an upload */
    struct unknown_fields unknown;
};

/* ---- Entering ---- */

/* A range that a key is about to name. */
struct referral {
    uint64_t bucket;
    struct slice key;
    struct slice upload; /* whose part will name it, or empty */
    uint64_t offset, size;
};

/* Each key has one entry, which these widen and renew. */
struct referrals {
    const struct referral *items;
    size_t count;
    /* How long the keys have to name their ranges. Their space cannot return sooner, so keep it short. */
    int64_t lifetime_ms;

    uint64_t expiry_us; /* the result, for extent_check_expiry */
};

/* X1. ERR_NOT_FOUND, with no S3 reason, if the extent is absent or closed or lacks a range: whatever named it
 * has changed, so read that again. ERR_TOO_LARGE if it has too many referrers. It writes nothing for uploads
 * whose entries have their ranges already. Whoever then fails to name a range calls gc_queue_add_referrer. */
int extent_enter(struct session *session, const uint8_t id[EXTENT_ID_BYTES], struct referrals *referrals,
                 struct error *err) MUST_CHECK;

/* X1, for the round that names the range. ERR_TIMEOUT: enter again. */
int extent_check_expiry(uint64_t ballot_us, uint64_t expiry_us, struct error *err) MUST_CHECK;

/* ---- Creating and rewriting. Hold the WRITES pin from learning the blobs' locations until these end ---- */

struct extent_draft {
    uint8_t id[EXTENT_ID_BYTES]; /* where blobs are adopted: the source's upload id, or else its blob's id */
    struct profile profile;
    struct blob_owner source; /* the bucket, key and upload of the adopted blobs, if there are any */
    const struct extent_blob *blobs;
    size_t blob_count;
    struct referrals referrals;
    uint64_t expiry_us; /* of the freeze, or of the new shards */
};

enum {
    /* It is closed, or lacks a referral's range. One is born closed if it has no referrals, or a shard on a
     * closed drive. No creator with this expiry will ever hand it the blobs. */
    EXTENT_REFUSED = 0,
    EXTENT_ENTERED = 1, /* it was created, or was open already, and has the referrals */
};

/* X3. ERR_TIMEOUT past the expiry. A freeze may end, either way, only while its expiry is the one that was
 * passed here. After a refusal or an error, new shards go to gc_queue_add with their expiry. */
int extent_create(struct objects *objects, struct session *session, struct extent_draft *draft,
                  struct error *err) MUST_CHECK;

struct extent_rewrite {
    const struct blob *const *dropped; /* known by their ids alone */
    size_t dropped_count;
    /* Their spans keep the offsets that the bytes had. Bytes that are new to the extent lie from `end` on. */
    const struct extent_blob *added;
    size_t added_count;
    uint64_t end;               /* the extent's, as it was read */
    struct referrals referrals; /* that enter with it; may be none */
    uint64_t expiry_us;         /* of the added shards */
};

/* ERR_CONFLICT if the extent is no longer open with those blobs and that end, if a referrer would lose a
 * range (X2), or under X5. It queues the dropped blobs for the GC, and after a failure the added ones. */
int extent_rewrite(struct objects *objects, struct session *session, const uint8_t id[EXTENT_ID_BYTES],
                   struct extent_rewrite *rewrite, struct error *err) MUST_CHECK;

#endif
