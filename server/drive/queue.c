#include "server/drive/queue.h"

#include <stdlib.h>

#include "tarn/base/clock.h"
#include "tarn/base/memory.h"

#define FOREGROUND_THREADS_MAX 6
#define THREADS_MAX (FOREGROUND_THREADS_MAX + LANES - LANE_BACKGROUND)
#define SLUGGISH_MS SECOND_MS
#define STALL_MS (10 * SECOND_MS)
#define STOP_WAIT_MS (5 * SECOND_MS)

#define CLIENTS_RECENT_MS (5 * SECOND_MS)
/* On a busy device, clients get this many times as long as a turn took, but no more than the limit. */
#define REST_FACTOR 4
#define REST_MS_MAX 50

/* Two syncs: one of small shards need not wait for one of large shards. */
static const size_t lane_threads_max[LANES] = {
    [LANE_QUICK] = FOREGROUND_THREADS_MAX,
    [LANE_STREAM] = 2,
    [LANE_WRITE] = 2,
    [LANE_SYNC] = 2,
    [LANE_LONG_SYNC] = 2,
    [LANE_BACKGROUND] = 1,
    [LANE_BACKGROUND_DATA] = 1,
};

struct lane_state {
    TAILQ_HEAD(, job) jobs;
    size_t waiting, running;
};

struct worker {
    struct queue *queue;
    struct thread *thread;
    struct job *job;
};

struct budget {
    atomic_llong clients_until_ms;
    uint64_t next_ticket, serving; /* turns go in the order in which they were asked for */
    struct job *holder;
    int64_t began_us; /* its turn */
    int64_t owed_us;  /* from then on, a turn waits for no client */
    struct condition changed;
};

struct queue {
    struct mutex lock;
    struct condition work, drained;
    struct lane_state lanes[LANES];
    struct worker workers[THREADS_MAX];
    size_t worker_count;
    size_t waiting, running;
    uint64_t next_order;
    uint64_t refusals;
    struct budget budget;
    bool stopping;
};

void *job_new(struct queue *queue, size_t size, int (*run)(struct job *), void (*release)(struct job *))
{
    struct job *job = memory_zeroed(1, size);

    job->queue = queue;
    job->run = run;
    job->release = release;
    atomic_init(&job->references, 1);
    return job;
}

void job_ref(struct job *job)
{
    atomic_fetch_add(&job->references, 1);
}

void job_unref(struct job *job)
{
    if (atomic_fetch_sub(&job->references, 1) > 1)
        return;
    if (job->release)
        job->release(job);
    free(job);
}

void job_note_progress(struct job *job)
{
    atomic_store(&job->active_ms, clock_monotonic_ms());
}

static void announce_end(struct job *job)
{
    mutex_lock(&job->queue->lock);
    job->finished = true;
    mutex_unlock(&job->queue->lock);
    condition_signal(&job->changed);
}

void job_finish(struct job *job, const struct error *failure)
{
    if (failure)
        job->error = *failure;
    announce_end(job);
    job_unref(job);
}

/* ---- With the lock held ---- */

/* How long the slowest system call in progress has taken. */
static int64_t longest_silence_ms(struct queue *queue)
{
    int64_t now_ms = queue->running ? clock_monotonic_ms() : 0;
    int64_t longest_ms = 0;

    for (size_t i = 0; i < queue->worker_count; i++)
        if (queue->workers[i].job) {
            int64_t silence_ms = now_ms - atomic_load(&queue->workers[i].job->active_ms);

            longest_ms = MAX(longest_ms, silence_ms);
        }
    return longest_ms;
}

static struct lane_state foreground_of(const struct queue *queue)
{
    struct lane_state sum = {0};

    for (size_t lane = 0; lane < LANE_BACKGROUND; lane++) {
        sum.waiting += queue->lanes[lane].waiting;
        sum.running += queue->lanes[lane].running;
    }
    return sum;
}

static bool is_busy(const struct queue *queue)
{
    struct lane_state foreground = foreground_of(queue);

    return foreground.waiting + foreground.running > 0;
}

static bool has_thread_for(const struct queue *queue, size_t lane)
{
    size_t running = foreground_of(queue).running;

    if (queue->lanes[lane].running >= lane_threads_max[lane])
        return false;
    if (lane >= LANE_BACKGROUND)
        return true;
    return running < FOREGROUND_THREADS_MAX &&
           (lane == LANE_QUICK || running - queue->lanes[LANE_QUICK].running < FOREGROUND_THREADS_MAX - 1);
}

static struct job *next_job(struct queue *queue)
{
    struct job *oldest = NULL;

    for (size_t lane = 0; lane < LANES; lane++) {
        struct job *first = TAILQ_FIRST(&queue->lanes[lane].jobs);

        if (first && (!oldest || first->order < oldest->order) && has_thread_for(queue, lane))
            oldest = first;
    }
    return oldest;
}

static void end_turn(struct budget *budget, const struct job *job)
{
    if (budget->holder != job)
        return;

    int64_t now_us = clock_monotonic_us();
    int64_t rest_us = REST_FACTOR * (now_us - budget->began_us);

    /* Waits end on a millisecond, so the rests of a fast device's turns are saved up. */
    budget->owed_us = MIN(MAX(budget->owed_us, now_us) + rest_us, now_us + REST_MS_MAX * 1000);
    budget->holder = NULL;
    budget->serving++;
    condition_broadcast(&budget->changed);
}

static void take_out(struct queue *queue, struct job *job)
{
    TAILQ_REMOVE(&queue->lanes[job->lane].jobs, job, link);
    queue->lanes[job->lane].waiting--;
    queue->waiting--;
    job->waiting = false;
}

static void work(void *argument);

static int start_worker(struct queue *queue, struct error *err)
{
    struct worker *worker = &queue->workers[queue->worker_count];

    worker->queue = queue;
    if (thread_start("drive", work, worker, &worker->thread, err) < 0)
        return err->code;
    queue->worker_count++;
    return 0;
}

/* Finds a thread for the next job, if it may start. That thread does the same for the job after it. */
static void rouse_worker(struct queue *queue)
{
    struct error ignored; /* the threads that exist will get to it */

    if (!next_job(queue))
        return;
    if (queue->running < queue->worker_count)
        condition_signal(&queue->work);
    else if (queue->worker_count < THREADS_MAX && !queue->stopping)
        (void)start_worker(queue, &ignored);
}

static void put_in(struct queue *queue, struct job *job, enum lane lane)
{
    job->lane = lane;
    job->order = queue->next_order++;
    job->waiting = true;
    TAILQ_INSERT_TAIL(&queue->lanes[lane].jobs, job, link);
    queue->lanes[lane].waiting++;
    queue->waiting++;
    rouse_worker(queue);
}

static void run_job(struct worker *worker, struct job *job)
{
    struct queue *queue = worker->queue;
    struct lane_state *lane = &queue->lanes[job->lane];

    take_out(queue, job);
    lane->running++;
    queue->running++;
    job_note_progress(job);
    worker->job = job;
    rouse_worker(queue);
    mutex_unlock(&queue->lock);

    int result = job->run(job);

    mutex_lock(&queue->lock);
    worker->job = NULL;
    end_turn(&queue->budget, job);
    if (result == 0)
        job->error.code = 0;
    if (result != JOB_PARKED)
        job->finished = true;
    mutex_unlock(&queue->lock);
    if (result != JOB_PARKED)
        condition_signal(&job->changed);
    job_unref(job);

    mutex_lock(&queue->lock);
    lane->running--;
    queue->running--;
    if (queue->budget.serving < queue->budget.next_ticket && !is_busy(queue))
        condition_broadcast(&queue->budget.changed);
}

static void work(void *argument)
{
    struct worker *worker = argument;
    struct queue *queue = worker->queue;
    LOCK_SCOPE(&queue->lock);

    for (;;) {
        struct job *job = next_job(queue);

        if (job)
            run_job(worker, job);
        else if (queue->stopping)
            break;
        else
            condition_wait(&queue->work, &queue->lock);
    }
    condition_signal(&queue->drained);
}

static int report_stall(struct error *err)
{
    return error_set(err, ERR_UNAVAILABLE, "the device has not answered for %lld s", STALL_MS / SECOND_MS);
}

static int await_end(struct job *job, int64_t deadline_ms, struct error *err)
{
    struct queue *queue = job->queue;

    while (!job->finished) {
        int64_t now_ms = clock_monotonic_ms();

        if (now_ms >= deadline_ms)
            return error_set(err, ERR_TIMEOUT, "the call was not done by its deadline");
        if (longest_silence_ms(queue) >= STALL_MS)
            return report_stall(err);
        condition_wait_until(&job->changed, &queue->lock, MIN(deadline_ms, now_ms + SECOND_MS));
    }
    if (job->error.code < 0)
        *err = job->error;
    return job->error.code;
}

/* ---- The budget ---- */

void queue_note_client(struct queue *queue)
{
    queue->budget.clients_until_ms = clock_monotonic_ms() + CLIENTS_RECENT_MS;
}

bool queue_has_clients(struct queue *queue)
{
    return clock_monotonic_ms() < queue->budget.clients_until_ms;
}

bool queue_is_busy(struct queue *queue)
{
    LOCK_SCOPE(&queue->lock);

    return is_busy(queue);
}

size_t job_take_turn(struct job *job)
{
    struct queue *queue = job->queue;
    struct budget *budget = &queue->budget;
    LOCK_SCOPE(&queue->lock);

    end_turn(budget, job);
    job_note_progress(job);
    if (queue->stopping || !queue_has_clients(queue))
        return TURN_UNLIMITED;
    for (uint64_t ticket = budget->next_ticket++;;) {
        int64_t now_ms = clock_monotonic_ms(), owed_ms = budget->owed_us / 1000;
        bool is_next = ticket == budget->serving;

        if (is_next && (!is_busy(queue) || now_ms >= owed_ms))
            break;
        condition_wait_until(&budget->changed, &queue->lock, is_next ? owed_ms : now_ms + REST_MS_MAX);
        job_note_progress(job);
    }
    budget->holder = job;
    budget->began_us = clock_monotonic_us();
    return is_busy(queue) ? OWED_TURN_BYTES : TURN_BYTES;
}

/* ---- Callers ---- */

int job_submit(struct job *job, enum lane lane, struct error *err)
{
    struct queue *queue = job->queue;
    LOCK_SCOPE(&queue->lock);

    if (longest_silence_ms(queue) >= STALL_MS) {
        queue->refusals++;
        return report_stall(err);
    }
    if (queue->lanes[lane].waiting >= LANE_JOBS_MAX) {
        queue->refusals++;
        return error_set(err, ERR_BUSY, "%d calls are waiting for the device", LANE_JOBS_MAX);
    }
    job_ref(job);
    put_in(queue, job, lane);
    return 0;
}

void job_detach(struct job *job, enum lane lane)
{
    LOCK_SCOPE(&job->queue->lock);

    put_in(job->queue, job, lane);
}

int job_wait(struct job *job, int64_t deadline_ms, struct error *err)
{
    LOCK_SCOPE(&job->queue->lock);
    int result = await_end(job, deadline_ms, err);

    /* Withdrawn, it holds no buffer while the device hangs. The caller's reference remains. */
    if (job->waiting) {
        take_out(job->queue, job);
        atomic_fetch_sub(&job->references, 1);
    }
    return result;
}

int job_call(struct job *job, enum lane lane, int64_t deadline_ms, struct error *err)
{
    if (job_submit(job, lane, err) < 0)
        return err->code;
    return job_wait(job, deadline_ms, err);
}

int queue_new(struct queue **out, struct error *err)
{
    struct queue *queue = NEW(struct queue);

    for (size_t lane = 0; lane < LANES; lane++)
        TAILQ_INIT(&queue->lanes[lane].jobs);
    mutex_lock(&queue->lock);
    int result = start_worker(queue, err);
    mutex_unlock(&queue->lock);
    if (result < 0) {
        free(queue);
        return result;
    }
    *out = queue;
    return 0;
}

struct queue_status queue_status(struct queue *queue)
{
    LOCK_SCOPE(&queue->lock);
    int64_t silence_ms = longest_silence_ms(queue);

    return (struct queue_status){
        .jobs = (uint32_t)(queue->waiting + queue->running),
        .running = (uint32_t)queue->running,
        .refusals = queue->refusals,
        .silence_ms = silence_ms,
        .sluggish = silence_ms >= SLUGGISH_MS,
        .stalled = silence_ms >= STALL_MS,
    };
}

static bool drain(struct queue *queue)
{
    LOCK_SCOPE(&queue->lock);

    queue->stopping = true;
    condition_broadcast(&queue->work);
    while (queue->waiting + queue->running > 0) {
        if (longest_silence_ms(queue) >= STOP_WAIT_MS)
            return false;
        condition_wait_until(&queue->drained, &queue->lock, clock_monotonic_ms() + SECOND_MS);
    }
    return true;
}

bool queue_stop(struct queue *queue)
{
    if (!drain(queue))
        return false;
    for (size_t i = 0; i < queue->worker_count; i++)
        thread_join(queue->workers[i].thread);
    return true;
}

void queue_free(struct queue *queue)
{
    free(queue);
}
