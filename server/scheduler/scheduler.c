/* scheduler.c - runs the jobs' steps, and tells them when to stop, to slow down and to yield. */
#include "tarn/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "server/scheduler/state.h"
#include "tarn/blob_refs.h"

#define PACE_CREDIT_US 50000
#define WATCH_CLIENTS_MS 250
#define OWN_CLIENTS_RECENT_MS SECOND_MS
#define ANY_CLIENTS_RECENT_MS (2 * SECOND_MS)

/* ---- Pauses ---- */

bool scheduler_pause(struct scheduler *scheduler, int64_t duration_ms)
{
    int64_t until_ms = clock_monotonic_ms() + duration_ms;
    LOCK_SCOPE(&scheduler->lock);

    while (!scheduler->stopping && duration_ms > 0 &&
           condition_wait_until(&scheduler->stopped, &scheduler->lock, until_ms))
        continue;
    return !scheduler->stopping;
}

int job_error_stopping(struct error *err)
{
    return error_set(err, ERR_CANCELLED, "the node is stopping");
}

bool scheduler_pace(struct scheduler *scheduler, struct pace *pace, uint64_t bytes)
{
    int64_t now_us = clock_monotonic_us();
    int64_t turn_us = now_us;

    if (pace->bytes_per_second > 0) {
        LOCK_SCOPE(&scheduler->lock);

        turn_us = MAX(pace->next_us, now_us - PACE_CREDIT_US);
        pace->next_us = turn_us + (int64_t)((double)bytes * 1e6 / (double)pace->bytes_per_second);
    }
    return scheduler_pause(scheduler, (turn_us - now_us) / 1000);
}

/* ---- Clients ---- */

static bool is_recent(int64_t seen_ms, int64_t within_ms)
{
    return seen_ms != 0 && clock_monotonic_ms() < seen_ms + within_ms;
}

bool scheduler_has_own_clients(struct scheduler *scheduler)
{
    LOCK_SCOPE(&scheduler->lock);

    return is_recent(scheduler->own_clients_ms, OWN_CLIENTS_RECENT_MS);
}

bool scheduler_has_clients(struct scheduler *scheduler)
{
    LOCK_SCOPE(&scheduler->lock);

    return is_recent(MAX(scheduler->own_clients_ms, scheduler->peer_clients_ms), ANY_CLIENTS_RECENT_MS);
}

void scheduler_note_peer_clients(struct scheduler *scheduler)
{
    LOCK_SCOPE(&scheduler->lock);

    scheduler->peer_clients_ms = clock_monotonic_ms();
}

struct client_watch {
    struct scheduler *scheduler;
    uint64_t activity;
};

static int64_t watch_clients(void *job)
{
    struct client_watch *watch = job;
    uint64_t activity = objects_activity(watch->scheduler->context.objects);
    LOCK_SCOPE(&watch->scheduler->lock);

    if (activity != watch->activity)
        watch->scheduler->own_clients_ms = clock_monotonic_ms();
    watch->activity = activity;
    return WATCH_CLIENTS_MS;
}

/* ---- Jobs ---- */

struct scheduler *scheduler_new(struct cluster *cluster, struct gc_queue *gc_queue, struct objects *objects)
{
    static const struct job_type watch_type = {.name = "watch-clients", .step = watch_clients};
    struct scheduler *scheduler = NEW(struct scheduler);
    struct client_watch *watch = NEW(struct client_watch);

    scheduler->context = (struct job_context){scheduler, cluster, gc_queue, objects};
    watch->scheduler = scheduler;
    scheduler_add(scheduler, &watch_type, watch);
    return scheduler;
}

const struct job_context *scheduler_context(struct scheduler *scheduler)
{
    return &scheduler->context;
}

void scheduler_add(struct scheduler *scheduler, const struct job_type *type, void *job)
{
    assert(!scheduler->pool);
    *ARENA_PUSH(&scheduler->arena, &scheduler->jobs) =
        (struct scheduled_job){.scheduler = scheduler, .type = type, .state = job};
}

static int64_t take_step(struct ticker *ticker, void *argument)
{
    const struct scheduled_job *job = argument;

    (void)ticker;
    return scheduler_pause(job->scheduler, 0) ? job->type->step(job->state) : DAY_MS;
}

int scheduler_start(struct scheduler *scheduler, struct error *err)
{
    struct scheduled_job *jobs = scheduler->jobs.items;

    /* A task frees its slot just before its thread, and the next one waits in the queue meanwhile. */
    scheduler->pool = workers_new("job-task", scheduler->slot_count, scheduler->slot_count);
    for (size_t i = 0; i < scheduler->jobs.count; i++)
        if (jobs[i].type->prepare)
            jobs[i].type->prepare(jobs[i].state);
    for (size_t i = 0; i < scheduler->jobs.count; i++)
        if (ticker_start(jobs[i].type->name, take_step, &jobs[i], &jobs[i].ticker, err) < 0)
            return error_wrap(err, "cannot start the background job '%s'", jobs[i].type->name);
    return 0;
}

void scheduler_stop(struct scheduler *scheduler)
{
    mutex_lock(&scheduler->lock);
    scheduler->stopping = true;
    condition_broadcast(&scheduler->stopped);
    mutex_unlock(&scheduler->lock);
    for (size_t i = 0; i < scheduler->jobs.count; i++)
        ticker_stop(scheduler->jobs.items[i].ticker);
    workers_free(scheduler->pool);
}

void scheduler_free(struct scheduler *scheduler)
{
    for (size_t i = 0; i < scheduler->jobs.count; i++) {
        const struct scheduled_job *job = &scheduler->jobs.items[i];

        if (job->type->release)
            job->type->release(job->state);
        free(job->state);
    }
    arena_release(&scheduler->arena);
    free(scheduler);
}

uint32_t job_first_online(struct cluster *cluster, const struct catalog *catalog)
{
    SCOPED(arena) arena = {0};
    struct cluster_status status;

    cluster_status(cluster, catalog, &arena, &status);
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (status.nodes[i].online)
            return status.nodes[i].id;
    return peers_self(cluster_peers(cluster));
}
