/* gc.h - gives back the space of blobs that were deleted, replaced or never committed.
 *
 * A candidate passes through three steps, and waits in the queue wherever one cannot end yet:
 *   1. A full round on its owner proves which of its shards no record names, now or later. The proof holds
 * for one revision of the catalog: after a re-form, an older record may name them again. An orphan's
 * candidate ends here, deleting nothing, if the blob that it may belong to is not all in place.
 *   2. No node holds a pin on the key from before that proof. Later readers cannot have seen the shards.
 *   3. The drives delete them. */
#ifndef SERVER_GC_GC_H
#define SERVER_GC_GC_H

#include "tarn/base/clock.h"
#include "tarn/base/worker.h"
#include "tarn/gc_queue.h"

/* How long after the proof a node that does not answer is taken to be still reading. */
#define SILENT_NODE_WAIT_MS (15 * MINUTE_MS)

struct gc;

int reclaimer_start(struct cluster *cluster, int64_t grace_ms, struct gc **out, struct error *err) MUST_CHECK;
/* NULL is allowed. */
void reclaimer_stop(struct gc *gc);

/* ---- The steps. Each leaves in a candidate the shards that are still to be dealt with ---- */

struct gc_pass {
    struct cluster *cluster;
    struct ticker *ticker; /* tells when to stop */
    struct workers *provers;
    uint64_t run; /* random, and not 0: tells this run of the node from earlier ones */
    int64_t run_started_ms;
    struct gc_batch *batch;
};

#define RECLAIM_PROVERS 16

/* Step 1. It returns the last failure, and goes on past each. */
int gc_prove(const struct gc_pass *pass, struct error *err) MUST_CHECK;
/* Steps 2 and 3, for the candidates that are proven. */
void gc_delete(const struct gc_pass *pass);

#endif
