/* gc.h - garbage collection: gives back the space of blobs that were deleted, replaced or never committed.
 *
 * A candidate passes through three steps, and waits in the queue wherever one cannot end yet:
 *   1. A full round on its owner proves which of its shards no record names, now or later. The proof holds
 *      for one revision of the catalog: after a re-form, an older record may name them again. An orphan
 *      ends here, deleting nothing, if the blob that it may belong to is not all in place.
 *   2. No node holds a pin on the key from before that proof. Later readers cannot have seen the shards.
 *   3. Once the stores have journalled the proof, the drives delete them.
 * A referrer takes the same steps: the proof says which of its ranges the key names, and its extent then
 * forgets the others. */
#ifndef SERVER_GC_GC_H
#define SERVER_GC_GC_H

#include "tarn/gc_queue.h"
#include "tarn/scheduler.h"

/* How long after the proof a node that does not answer is taken to be still reading. */
#define SILENT_NODE_WAIT_MS (15 * MINUTE_MS)

/* `grace_ms`: how long a candidate waits at least; 0 for the default. */
void gc_register(const struct job_context *context, int64_t grace_ms);

/* ---- The steps. Each leaves in a candidate the shards that are still to be dealt with ---- */

struct gc_pass {
    struct cluster *cluster;
    struct scheduler *scheduler;
    struct task_slots *slots;
    uint64_t run; /* random, and not 0: tells this run of the node from earlier ones */
    int64_t run_started_ms;
    struct gc_batch *batch;
};

static inline bool gc_is_pending(const struct gc_candidate *candidate)
{
    return candidate->shards.count > 0 || candidate->is_referrer;
}

/* Step 1. It returns the last failure, and goes on past each. */
int gc_prove(const struct gc_pass *pass, struct error *err) MUST_CHECK;
/* Steps 2 and 3, for the candidates that are proven. */
void gc_delete(const struct gc_pass *pass);
/* Step 3 for referrers. It sorts them. */
void gc_trim(const struct gc_pass *pass, struct gc_candidate **candidates, size_t count);

#endif
