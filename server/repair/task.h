/* task.h - a repair task: writes some shards anew, and swaps them into their record.
 *
 * R1. An old shard is let go only after its record has changed, and even then only as a GC candidate.
 * R2. A swap holds only if the record still has exactly the blob that was rebuilt, so two nodes that rebuild
 *     one blob waste work, but never put two of its shards on one drive.
 * R3. New shards that did not enter the record are deleted if that is certain, and else left to the GC. */
#ifndef SERVER_REPAIR_TASK_H
#define SERVER_REPAIR_TASK_H

#include "server/repair/state.h"

#define TASK_BLOBS_MAX 128

struct repair_item {
    uint8_t blob_id[16];
    bool verify;                        /* read all its shards, to find the bad ones */
    uint32_t moves[PROFILE_SHARDS_MAX]; /* where rebalancing wants shard i, or 0 */
    /* Unless NULL: a shard that the record does not name, of this blob or of one that it was widened to.
     * Then that shard alone is rebuilt. */
    const struct shard_header *orphan;
    struct shard_location orphan_place;
};

/* Some blobs of one record. What they need is decided afresh when their turn comes. */
struct repair_task {
    struct record_key key;
    const struct repair_item *items;
    size_t count;
    bool counted; /* they are in the last survey's counts */

    /* Results. */
    size_t changed;
    uint64_t written_bytes;
    bool unrecoverable;
    bool in_extent;       /* that blob is, whichever owner it was known by */
    bool missed;          /* the record no longer has some blob, which may have moved to another */
    bool outrun;          /* another change to some blob came first */
    struct error failure; /* why some blob is still degraded, or could not be moved */
};

void repair_task_run(struct repair_state *repair, struct repair_task *task);
/* Repairs one blob in whichever of its owner's records has it, and tries again where others changed it
 * first. Only the results of `out` are set. */
void repair_task_run_for_owner(struct repair_state *repair, const struct blob_owner *owner,
                               const struct repair_item *item, struct repair_task *out);

#endif
