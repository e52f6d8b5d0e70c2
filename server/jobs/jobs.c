/* jobs.c - starts and stops a node's background jobs. */
#include "tarn/jobs.h"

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

struct jobs {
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
    struct jobs *jobs = argument;
    struct error err;

    if (!ticker_pause(ticker, TIDY_FIRST_AFTER_MS))
        return 0;
    objects_tidy_own_stores(jobs->repair.objects);
    if (cluster_is_first_online(jobs->repair.cluster) &&
        objects_tidy(jobs->repair.objects, is_running, ticker, &err) < 0 && is_running(ticker))
        log_warning("some leftovers of uploads are cleared later: %s", err.message);
    return TIDY_EVERY_MS - TIDY_FIRST_AFTER_MS;
}

static struct jobs_options with_defaults(struct jobs_options options)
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

static int start_healing(struct jobs *jobs, struct error *err)
{
    struct repair_state *repair = &jobs->repair;

    jobs->crew = crew_new(repair);
    if (watcher_start(repair, &jobs->watcher, err) < 0 ||
        repairer_start(repair, jobs->crew, &jobs->repairer, err) < 0 ||
        queue_worker_start(repair, jobs->crew, &jobs->worker, err) < 0)
        return err->code;
    return scrubber_start(repair, &jobs->scrubber, err);
}

static void stop_healing(struct jobs *jobs)
{
    repair_stop(&jobs->repair);
    scrubber_stop(jobs->scrubber);
    queue_worker_stop(jobs->worker);
    repairer_stop(jobs->repairer);
    watcher_stop(jobs->watcher);
    crew_free(jobs->crew);
}

struct jobs *jobs_new(struct cluster *cluster, struct gc_queue *gc_queue, struct objects *objects,
                      const struct jobs_options *options)
{
    struct jobs *jobs = NEW(struct jobs);

    jobs->repair = (struct repair_state){
        .cluster = cluster, .gc_queue = gc_queue, .objects = objects, .options = with_defaults(*options)};
    reports_serve(&jobs->repair);
    jobs->grace_ms = options->reclaim_grace_ms ? options->reclaim_grace_ms : RECLAIM_GRACE_DEFAULT_MS;
    return jobs;
}

int jobs_start(struct jobs *jobs, struct error *err)
{
    if (reclaimer_start(jobs->repair.cluster, jobs->grace_ms, &jobs->gc, err) < 0 ||
        start_healing(jobs, err) < 0 ||
        expirer_start(jobs->repair.cluster, jobs->repair.objects, &jobs->expirer, err) < 0 ||
        ticker_start("tidy", tidy_tick, jobs, &jobs->tidier, err) < 0)
        return error_wrap(err, "cannot start the upkeep");
    return 0;
}

void jobs_stop(struct jobs *jobs)
{
    if (!jobs)
        return;
    stop_healing(jobs);
    ticker_stop(jobs->tidier);
    expirer_stop(jobs->expirer);
    reclaimer_stop(jobs->gc);
}

void jobs_free(struct jobs *jobs)
{
    if (jobs)
        repair_state_release(&jobs->repair);
    free(jobs);
}

struct repair_request jobs_request_repair(struct jobs *jobs, enum request_kind kind)
{
    return reports_request(&jobs->repair, kind);
}

void jobs_repair_report(struct jobs *jobs, const struct catalog *catalog, struct repair_request request,
                        struct arena *arena, struct repair_report *out)
{
    reports_gather(&jobs->repair, catalog, request, true, arena, out);
}

struct repair_counts jobs_repair_counts(struct jobs *jobs)
{
    return reports_own_counts(&jobs->repair);
}
