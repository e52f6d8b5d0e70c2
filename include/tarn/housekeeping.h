/* housekeeping.h - keeping the stores level and tidy. The registers do all of this by themselves, in the
 * background; these calls are for whoever must have it done now. Thread-safe. */
#ifndef TARN_HOUSEKEEPING_H
#define TARN_HOUSEKEEPING_H

#include "tarn/register.h"
#include "tarn/store.h"

/* Brings store `store_id`, and a quorum, up to date on one key, pages included, and also if its row is
 * damaged. It runs a round if it must, and never copies a row past a promise. With a store that is not the
 * key's, only the quorum counts. */
int register_catch_up(struct register_caller *caller, const struct record_key *key, uint32_t store_id,
                      struct error *err) MUST_CHECK;

/* A walk over every record of some partitions, in all buckets. It compares the stores that are in reach, and
 * brings up to date those that differ, whether or not anyone has a hint for them. */
struct record_sweep {
    struct partition_set partitions;
    /* Gets each record that exists, valid until it returns. Its error ends the step. */
    int (*visit)(void *context, const struct record_key *key, const struct record *record, struct error *err);
    void *context;
    struct buffer position; /* empty at the start; it stays valid across restarts */

    /* So far. */
    uint64_t caught_up, lagging; /* rows of single stores that were brought up to date, or could not be */
    uint64_t unreadable;         /* records that were not visited */
    bool missed_store;           /* some store was not compared */
    bool missed_quorum;          /* some partition was not visited */
    struct error failure;
};

/* Takes one step, of about a thousand records. 1 if there is more, or 0 at the end. Steps may have different
 * callers, and one that failed may be repeated. */
int register_sweep(struct register_caller *caller, struct record_sweep *sweep, struct error *err) MUST_CHECK;
void record_sweep_release(struct record_sweep *sweep);

/* One pass over the hints that this node keeps for stores that missed an accept. Returns how many stores
 * still have some, because they are out of reach. */
size_t registers_replay_hints(struct registers *registers);

/* One pass over this node's tombstones of at least this age. Returns how many it had dropped, from all their
 * replicas. A short age is safe, but makes changes that are being retried end in ERR_UNKNOWN_OUTCOME. */
size_t registers_drop_tombstones(struct registers *registers, int64_t age_ms);

/* Drops the pages that were staged in this node's stores at least this long ago, for an accept that never
 * came. Returns their number. */
size_t registers_drop_orphan_pages(struct registers *registers, int64_t age_ms);

/* Drops the counters that this node's stores keep for buckets that will never be used again. The registers
 * cannot know which those are, so they never do this by themselves. */
void registers_drop_counters(struct registers *registers,
                             bool (*is_gone)(const void *context, uint64_t bucket), const void *context);

#endif
