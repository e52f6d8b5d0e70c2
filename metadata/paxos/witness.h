/* witness.h - the inside of a node's witness. tarn/witness.h states the invariants. */
#ifndef METADATA_PAXOS_WITNESS_H
#define METADATA_PAXOS_WITNESS_H

#include <stdatomic.h>

#include "metadata/store/mark.h"
#include "tarn/base/thread.h"
#include "tarn/witness.h"

struct sighting {
    struct mark mark;
    bool replied; /* since this node started, so its word on this node's stores has been heard */
};

struct witness {
    struct mutex lock; /* before a store's */
    struct condition waited;
    VECTOR(struct sighting) sightings; /* one for each folder; none ever moves to another slot */
    uint64_t generation;
    bool wait_is_over;
    atomic_uint caught; /* stores that had voted in this run when they were found out */
};

/* With the lock held: compares a store that is being attached with what is known of it. */
void witness_meet(const struct witness *witness, struct store *store);
/* W3, for a store that the caller has entered: fills in the partitions on which it may not vote yet, and
 * returns 1 if there are any. */
int witness_doubts(struct registers *registers, struct store *store, int64_t deadline_ms,
                   struct partition_set *out, struct error *err) MUST_CHECK;

#endif
