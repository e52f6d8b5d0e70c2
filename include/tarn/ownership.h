/* ownership.h - what GC and the scrub ask of the records: which shards they name. */
#ifndef TARN_OWNERSHIP_H
#define TARN_OWNERSHIP_H

#include "tarn/blob.h"

struct shard_query {
    struct shard_location location;
    bool named;
};

/* Runs full rounds on the owner's records (for a part: its upload, then the key), under ballots
 * later than `barrier_us`, and sets `named` on each location that they hold, or may yet hand to the object.
 * After a success, a location that is not named, and was once in a record or has an expiry up to barrier_us,
 * never will be. It fails on any doubt: an unknown critical field, a partition whose reclaim is suspended, no
 * quorum. It needs no selected bucket, and works for a bucket that is gone. All queries have the same owner.
 */
int blob_refs_check(struct session *session, const struct blob_owner *owner, uint64_t barrier_us,
                    struct shard_query *queries, size_t count, struct error *err) MUST_CHECK;

#endif
