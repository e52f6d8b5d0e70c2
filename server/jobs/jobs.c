/* jobs.c - starts and stops a node's background jobs. */
#include "tarn/upkeep.h"

#include <stdlib.h>

#include "server/gc/gc.h"
#include "server/lifecycle/lifecycle.h"
#include "server/repair/task.h"
#include "server/scrub/scrub.h"
#include "tarn/base/log.h"
#include "tarn/multipart.h"

#define TIDY_FIRST_AFTER_MS MINUTE_MS
#define TIDY_EVERY_MS (10 * MINUTE_MS)

#define REBUILD_AFTER_DEFAULT_MS (10 * MINUTE_MS)
#define REBUILD_NODE_AFTER_DEFAULT_MS HOUR_MS
#define REPAIR_INTERVAL_DEFAULT_MS HOUR_MS
#define SCRUB_INTERVAL_DEFAULT_MS (30 * DAY_MS)
#define SCRUB_RATE_DEFAULT (32 * MIB)

struct upkeep {
    int64_t grace_ms;
    struct gc *gc;
    struct ticker *tidier;

    struct repair_state repair;
    struct watcher *watcher;
    struct crew *crew;
    struct repairer *repairer;
    struct queue_worker *worker;
    struct scrubber *scrubber;
    struct expirer *expirer;
};

static bool is_running(void *ticker)
{
    return ticker_pause(ticker, 0);
}

static int64_t tidy_tick(struct ticker *ticker, void *argument)
{
    struct upkeep *upkeep = argument;
    struct error err;

    if (!ticker_pause(ticker, TIDY_FIRST_AFTER_MS))
        return 0;
    objects_tidy_own_stores(upkeep->repair.objects);
    if (cluster_is_first_online(upkeep->repair.cluster) &&
        objects_tidy(upkeep->repair.objects, is_running, ticker, &err) < 0 && is_running(ticker))
        log_warning("some leftovers of uploads are cleared later: %s", err.message);
    return TIDY_EVERY_MS - TIDY_FIRST_AFTER_MS;
}

static struct upkeep_options with_defaults(struct upkeep_options options)
{
    if (options.rebuild_node_after_ms == 0)
        options.rebuild_node_after_ms =
            options.rebuild_after_ms ? options.rebuild_after_ms : REBUILD_NODE_AFTER_DEFAULT_MS;
    if (options.rebuild_after_ms == 0)
        options.rebuild_after_ms = REBUILD_AFTER_DEFAULT_MS;
    if (options.repair_interval_ms == 0)
        options.repair_interval_ms = REPAIR_INTERVAL_DEFAULT_MS;
    if (options.scrub_interval_ms == 0)
        options.scrub_interval_ms = SCRUB_INTERVAL_DEFAULT_MS;
    if (options.scrub_rate == 0)
        options.scrub_rate = SCRUB_RATE_DEFAULT;
    return options;
}

static int start_healing(struct upkeep *upkeep, struct error *err)
{
    struct repair_state *repair = &upkeep->repair;

    upkeep->crew = crew_new(repair);
    if (watcher_start(repair, &upkeep->watcher, err) < 0 ||
        repairer_start(repair, upkeep->crew, &upkeep->repairer, err) < 0 ||
        queue_worker_start(repair, upkeep->crew, &upkeep->worker, err) < 0)
        return err->code;
    return scrubber_start(repair, &upkeep->scrubber, err);
}

static void stop_healing(struct upkeep *upkeep)
{
    repair_stop(&upkeep->repair);
    scrubber_stop(upkeep->scrubber);
    queue_worker_stop(upkeep->worker);
    repairer_stop(upkeep->repairer);
    watcher_stop(upkeep->watcher);
    crew_free(upkeep->crew);
}

struct upkeep *upkeep_new(struct cluster *cluster, struct gc_queue *gc_queue, struct objects *objects,
                          const struct upkeep_options *options)
{
    struct upkeep *upkeep = NEW(struct upkeep);

    upkeep->repair = (struct repair_state){
        .cluster = cluster, .gc_queue = gc_queue, .objects = objects, .options = with_defaults(*options)};
    reports_serve(&upkeep->repair);
    upkeep->grace_ms = options->reclaim_grace_ms ? options->reclaim_grace_ms : RECLAIM_GRACE_DEFAULT_MS;
    return upkeep;
}

int upkeep_start(struct upkeep *upkeep, struct error *err)
{
    if (reclaimer_start(upkeep->repair.cluster, upkeep->grace_ms, &upkeep->gc, err) < 0 ||
        start_healing(upkeep, err) < 0 ||
        expirer_start(upkeep->repair.cluster, upkeep->repair.objects, &upkeep->expirer, err) < 0 ||
        ticker_start("tidy", tidy_tick, upkeep, &upkeep->tidier, err) < 0)
        return error_wrap(err, "cannot start the upkeep");
    return 0;
}

void upkeep_stop(struct upkeep *upkeep)
{
    if (!upkeep)
        return;
    stop_healing(upkeep);
    ticker_stop(upkeep->tidier);
    expirer_stop(upkeep->expirer);
    reclaimer_stop(upkeep->gc);
}

void upkeep_free(struct upkeep *upkeep)
{
    if (upkeep)
        repair_state_release(&upkeep->repair);
    free(upkeep);
}

struct upkeep_request upkeep_request(struct upkeep *upkeep, enum request_kind kind)
{
    return reports_request(&upkeep->repair, kind);
}

void upkeep_report(struct upkeep *upkeep, const struct catalog *catalog, struct upkeep_request request,
                   struct arena *arena, struct repair_report *out)
{
    reports_gather(&upkeep->repair, catalog, request, true, arena, out);
}

struct repair_counts upkeep_counts(struct upkeep *upkeep)
{
    return reports_own_counts(&upkeep->repair);
}
