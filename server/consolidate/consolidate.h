/* consolidate.h - the job that moves small blobs into extents, and rewrites extents. Thread-safe.
 *
 *   consolidate.c   when a pass runs, requests, and the report
 *   pass.c, plan.c  the leading node cuts what is due into batches, and hands them out
 *   worker.c        every node takes batches
 *   batch.c         one batch: sources.c finds a key's blobs, pack.c writes neighbours into an extent,
 *                   repoint.c gives the keys their ranges, rewrite.c renews the blobs of an extent, and
 *                   pieces.c does the writing for both */
#ifndef SERVER_CONSOLIDATE_CONSOLIDATE_H
#define SERVER_CONSOLIDATE_CONSOLIDATE_H

#include "tarn/consolidation.h"
#include "tarn/scheduler.h"

struct consolidator;

/* The scheduler owns it. A time of 0 stands for the default. */
struct consolidator *consolidate_register(const struct job_context *context, int64_t after_ms,
                                          int64_t reclaim_grace_ms);
/* Passes the request to the node that leads the work, and waits a second at most for its report. Poll it: a
 * new leader then learns of the request too. */
void consolidate_report(struct consolidator *consolidator, const struct catalog *catalog,
                        const struct consolidation_request *request, struct arena *arena,
                        struct consolidation_report *out);
struct consolidation_counts consolidate_own_counts(struct consolidator *consolidator);

#endif
