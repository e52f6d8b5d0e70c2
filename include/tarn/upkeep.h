/* upkeep.h - a node's background work. */
#ifndef TARN_UPKEEP_H
#define TARN_UPKEEP_H

#include "tarn/base/clock.h"
#include "tarn/release.h"

struct objects;
struct upkeep;

#define RECLAIM_GRACE_DEFAULT_MS (10 * SECOND_MS)

struct upkeep_options {
    /* How long the shards of a deleted or replaced object stay at least; 0: the default. */
    int64_t reclaim_grace_ms;
};

/* After cluster_start. The options are copied; the rest must outlive the upkeep. */
int upkeep_start(struct cluster *cluster, struct releases *releases, struct objects *objects,
                 const struct upkeep_options *options, struct upkeep **out, struct error *err) MUST_CHECK;
/* Before cluster_stop. Waits for the step that is running, and frees the upkeep. NULL is allowed. */
void upkeep_stop(struct upkeep *upkeep);

#endif
