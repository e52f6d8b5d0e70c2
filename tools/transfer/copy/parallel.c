#include "tools/transfer/copy/parallel.h"

#include <stdlib.h>

struct open_item {
    void *state;
    size_t pieces, started, running;
    struct error outcome;
    struct open_item *next;
};

/* The lock is held but while the job's functions run. */
struct schedule {
    struct client *client;
    const struct parallel_work *work;
    struct mutex lock;
    struct condition changed;
    size_t next_index, opening;
    struct open_item *waiting; /* those with pieces to start, oldest first */
    struct error failure;
};

size_t pieces_in(uint64_t size, uint64_t piece_bytes)
{
    return size > 0 ? (size - 1) / piece_bytes + 1 : 1;
}

static void close_item(struct schedule *schedule, struct open_item *item)
{
    const struct parallel_work *work = schedule->work;

    mutex_unlock(&schedule->lock);
    int code = work->close ? work->close(work->context, item->state, &item->outcome) : item->outcome.code;
    mutex_lock(&schedule->lock);
    if (code < 0 && schedule->failure.code == 0)
        schedule->failure = item->outcome;
    free(item->state);
    free(item);
}

static void open_next(struct schedule *schedule)
{
    const struct parallel_work *work = schedule->work;
    struct open_item *item = NEW(struct open_item), **last = &schedule->waiting;
    size_t index = schedule->next_index++;
    struct error err = {0};

    item->state = memory_zeroed(1, MAX(work->item_size, 1));
    schedule->opening++;
    mutex_unlock(&schedule->lock);
    int pieces = work->open(work->context, index, item->state, &err);
    mutex_lock(&schedule->lock);
    schedule->opening--;
    if (pieces > 1 || schedule->opening == 0)
        condition_broadcast(&schedule->changed);
    if (pieces < 0)
        item->outcome = err;
    if (pieces <= 0) {
        close_item(schedule, item);
        return;
    }
    item->pieces = (size_t)pieces;
    while (*last)
        last = &(*last)->next;
    *last = item;
}

/* After an error the pieces that are left are only counted off. */
static void run_piece(struct schedule *schedule)
{
    struct open_item *item = schedule->waiting;
    size_t piece = item->started++;
    struct error err = {0};

    if (item->started == item->pieces)
        schedule->waiting = item->next;
    if (item->outcome.code == 0 && schedule->failure.code < 0)
        item->outcome = schedule->failure;
    if (item->outcome.code == 0) {
        item->running++;
        mutex_unlock(&schedule->lock);
        int code = schedule->work->piece(schedule->work->context, item->state, piece, &err);
        mutex_lock(&schedule->lock);
        item->running--;
        if (code < 0 && item->outcome.code == 0)
            item->outcome = err;
    }
    if (item->started == item->pieces && item->running == 0)
        close_item(schedule, item);
}

static void serve(void *argument)
{
    struct schedule *schedule = argument;
    LOCK_SCOPE(&schedule->lock);

    for (;;) {
        if (schedule->waiting)
            run_piece(schedule);
        else if (schedule->next_index < schedule->work->count && schedule->failure.code == 0 &&
                 client_pause(schedule->client, 0, &schedule->failure) == 0)
            open_next(schedule);
        else if (schedule->opening > 0)
            condition_wait(&schedule->changed, &schedule->lock);
        else
            return;
    }
}

int parallel_run(struct transfer *transfer, const struct parallel_work *work, struct error *err)
{
    struct schedule schedule = {.client = transfer->client, .work = work};
    struct thread *threads[TRANSFER_JOBS_MAX] = {0};
    size_t wanted =
        work->piece && work->count > 0 ? transfer->options.jobs : MIN(transfer->options.jobs, work->count);
    struct error unused;

    /* The caller's thread is one of them. If the system grants fewer, the job only takes longer. */
    for (size_t i = 1; i < wanted; i++)
        if (thread_start("transfer", serve, &schedule, &threads[i], &unused) < 0)
            break;
    serve(&schedule);
    for (size_t i = 1; i < wanted; i++)
        thread_join(threads[i]);
    if (schedule.failure.code < 0)
        *err = schedule.failure;
    return schedule.failure.code;
}

struct each {
    parallel_visitor *visit;
    void *context;
};

static int visit_one(void *context, size_t index, void *item, struct error *err)
{
    const struct each *each = context;

    (void)item;
    return each->visit(each->context, index, err) < 0 ? err->code : 0;
}

int parallel_each(struct transfer *transfer, size_t count, parallel_visitor *visit, void *context,
                  struct error *err)
{
    struct each each = {visit, context};

    return parallel_run(transfer,
                        &(struct parallel_work){.count = count, .context = &each, .open = visit_one}, err);
}
