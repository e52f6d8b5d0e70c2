/* pass.h - one walk over what is due. The node that leads it hands each batch to one node, so no two do the
 * same work. Nothing rests on that: every change is decided in its record's round. A pass keeps its place in
 * memory alone, since what it has done is no longer due. */
#ifndef SERVER_CONSOLIDATE_PASS_H
#define SERVER_CONSOLIDATE_PASS_H

#include "server/consolidate/batch.h"

struct pass_progress {
    bool working;
    struct backlog due;
    struct consolidation_counts done;
    struct error problem; /* code 0 if nothing that it should have done was left */
};

/* Gets the progress several times a second. False calls the pass off. */
typedef bool pass_watcher(void *context, const struct pass_progress *progress);

/* `scope` has no ends. It adds to out->done. */
void pass_run(const struct job_context *context, const struct batch *scope, pass_watcher *watch,
              void *watch_context, struct pass_progress *out);

#endif
