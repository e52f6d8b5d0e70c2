/* plan.h - cuts what is due into batches: extents first, since they give space back, then keys in order. */
#ifndef SERVER_CONSOLIDATE_PLAN_H
#define SERVER_CONSOLIDATE_PLAN_H

#include <sys/queue.h>

#include "server/consolidate/batch.h"

struct planned_batch {
    struct batch batch;
    struct backlog size;
    struct buffer first_name, last_name;
    STAILQ_ENTRY(planned_batch) link;
};

struct plan {
    struct cluster *cluster;
    struct batch scope; /* all but the ends */
    bool ended;
    struct backlog due; /* all that it has seen, also what is too young */
    size_t count;       /* of the batches that wait to be taken */

    STAILQ_HEAD(, planned_batch) batches;
    struct planned_batch *open;
    bool at_keys;
    struct record_key position; /* the scan goes on from here */
    struct buffer position_name;
};

/* It borrows the prefix, and must not move. */
void plan_init(struct plan *plan, struct cluster *cluster, const struct batch *scope);
void plan_release(struct plan *plan);
/* Scans on, until that monotonic time or until it is far enough ahead. */
int plan_extend(struct plan *plan, int64_t until_ms, struct error *err) MUST_CHECK;
/* The next batch, or NULL. */
struct planned_batch *plan_take(struct plan *plan);
/* NULL is allowed. */
void planned_batch_free(struct planned_batch *planned);

static inline void backlog_add(struct backlog *sum, struct backlog more)
{
    sum->objects += more.objects;
    sum->bytes += more.bytes;
    sum->extents += more.extents;
}

#endif
