#include "server/repair/repair.h"

#include <stdlib.h>

#include "server/repair/report.h"

#define REBUILD_AFTER_DEFAULT_MS (10 * MINUTE_MS)
#define REBUILD_NODE_AFTER_DEFAULT_MS HOUR_MS
#define INTERVAL_DEFAULT_MS HOUR_MS

/* A rebuild overlaps nothing, so speed comes from running several. */
#define TASKS_MIN 2
#define TASKS_MAX 8
/* A rebuild holds one stripe: this leaves most of the buffer pool to the clients. */
#define POOL_BYTES_PER_TASK (48 * MIB)

static struct repair_options with_defaults(struct repair_options options)
{
    if (options.rebuild_node_after_ms == 0)
        options.rebuild_node_after_ms =
            options.rebuild_after_ms ? options.rebuild_after_ms : REBUILD_NODE_AFTER_DEFAULT_MS;
    if (options.rebuild_after_ms == 0)
        options.rebuild_after_ms = REBUILD_AFTER_DEFAULT_MS;
    if (options.interval_ms == 0)
        options.interval_ms = INTERVAL_DEFAULT_MS;
    return options;
}

struct repair_state *repair_register(const struct job_context *context, struct repair_options options)
{
    struct repair_state *repair = NEW(struct repair_state);
    size_t affordable = pool_bytes_max(cluster_pool(context->cluster)) / POOL_BYTES_PER_TASK;

    *repair = (struct repair_state){
        .scheduler = context->scheduler,
        .cluster = context->cluster,
        .gc_queue = context->gc_queue,
        .objects = context->objects,
        .options = with_defaults(options),
        .slots = scheduler_reserve(context->scheduler, MAX(MIN(affordable, TASKS_MAX), TASKS_MIN)),
        .pace.bytes_per_second = options.rate,
    };
    reports_serve(repair);
    repair_add_absences(repair);
    repair_add_passes(repair);
    repair_add_queue(repair);
    repair_add_news(repair);
    return repair;
}

void repair_free(struct repair_state *repair)
{
    free(repair->absences.items);
    findings_release(&repair->findings);
    lost_list_release(&repair->queue_lost);
    free(repair);
}
