#include "tarn/base/worker.h"

#include <stdlib.h>

#include "tarn/base/clock.h"
#include "tarn/base/memory.h"
#include "tarn/base/thread.h"

struct ticker {
    int64_t (*tick)(struct ticker *, void *);
    void *argument;
    struct thread *thread;
    struct mutex lock;
    struct condition changed;
    bool woken, stopping;
};

/* A wake that comes during a tick is kept for the wait after it. */
static bool wait_for_next_tick(struct ticker *ticker, int64_t delay_ms)
{
    int64_t due_ms = clock_monotonic_ms() + delay_ms;
    LOCK_SCOPE(&ticker->lock);

    while (!ticker->stopping && !ticker->woken &&
           condition_wait_until(&ticker->changed, &ticker->lock, due_ms))
        continue;
    ticker->woken = false;
    return !ticker->stopping;
}

static void ticker_main(void *argument)
{
    struct ticker *ticker = argument;

    while (wait_for_next_tick(ticker, ticker->tick(ticker, ticker->argument)))
        continue;
}

int ticker_start(const char *name, int64_t (*tick)(struct ticker *, void *), void *argument,
                 struct ticker **out, struct error *err)
{
    struct ticker *ticker = NEW(struct ticker);

    ticker->tick = tick;
    ticker->argument = argument;
    /* Set first, since the first tick may look for it. */
    *out = ticker;
    if (thread_start(name, ticker_main, ticker, &ticker->thread, err) < 0) {
        *out = NULL;
        free(ticker);
        return err->code;
    }
    return 0;
}

void ticker_wake(struct ticker *ticker)
{
    LOCK_SCOPE(&ticker->lock);

    ticker->woken = true;
    condition_broadcast(&ticker->changed);
}

bool ticker_pause(struct ticker *ticker, int64_t duration_ms)
{
    int64_t due_ms = clock_monotonic_ms() + duration_ms;
    LOCK_SCOPE(&ticker->lock);

    while (!ticker->stopping && duration_ms > 0 &&
           condition_wait_until(&ticker->changed, &ticker->lock, due_ms))
        continue;
    return !ticker->stopping;
}

void ticker_stop(struct ticker *ticker)
{
    if (!ticker)
        return;
    mutex_lock(&ticker->lock);
    ticker->stopping = true;
    condition_broadcast(&ticker->changed);
    mutex_unlock(&ticker->lock);
    thread_join(ticker->thread);
    free(ticker);
}

struct worker_task {
    struct worker_task *next;
    void (*run)(void *);
    void *argument;
};

struct workers {
    char *name;
    size_t threads_max, queue_max;
    struct mutex lock;
    struct condition changed;
    struct worker_task *first, **end;
    size_t queued;
    size_t running; /* tasks that a thread has taken */
    VECTOR(struct thread *) threads;
    bool stopping;
};

struct workers *workers_new(const char *name, size_t threads_max, size_t queue_max)
{
    struct workers *workers = NEW(struct workers);

    workers->name = memory_string(slice_from(name));
    workers->threads_max = threads_max;
    workers->queue_max = queue_max;
    workers->end = &workers->first;
    return workers;
}

static void worker_main(void *argument)
{
    struct workers *workers = argument;
    LOCK_SCOPE(&workers->lock);

    while (workers->first || !workers->stopping) {
        struct worker_task *task = workers->first;

        if (!task) {
            condition_wait(&workers->changed, &workers->lock);
            continue;
        }
        workers->first = task->next;
        if (!workers->first)
            workers->end = &workers->first;
        workers->queued--;
        workers->running++;
        mutex_unlock(&workers->lock);
        task->run(task->argument);
        free(task);
        mutex_lock(&workers->lock);
        workers->running--;
    }
}

int workers_submit(struct workers *workers, void (*run)(void *), void *argument, struct error *err)
{
    LOCK_SCOPE(&workers->lock);
    size_t load = workers->queued + workers->running;

    if (load >= workers->threads_max + workers->queue_max)
        return error_set(err, ERR_BUSY, "the queue '%s' is full", workers->name);
    if (load >= workers->threads.count && workers->threads.count < workers->threads_max &&
        !workers->stopping) {
        struct thread *thread;

        if (thread_start(workers->name, worker_main, workers, &thread, err) == 0)
            *VECTOR_PUSH(&workers->threads) = thread;
        else if (workers->threads.count == 0)
            return err->code;
    }
    struct worker_task *task = NEW(struct worker_task);
    task->run = run;
    task->argument = argument;
    *workers->end = task;
    workers->end = &task->next;
    workers->queued++;
    condition_signal(&workers->changed);
    return 0;
}

void workers_free(struct workers *workers)
{
    if (!workers)
        return;
    mutex_lock(&workers->lock);
    workers->stopping = true;
    condition_broadcast(&workers->changed);
    mutex_unlock(&workers->lock);
    for (size_t i = 0; i < workers->threads.count; i++)
        thread_join(workers->threads.items[i]);
    free(workers->threads.items);
    free(workers->name);
    free(workers);
}
