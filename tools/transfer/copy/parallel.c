#include "tools/transfer/copy/parallel.h"

#include <stdlib.h>

struct open_item {
    void *state;
    size_t pieces, started, running;
    struct error outcome;
    struct open_item *next;
};

/* The lock is held but while the job's functions run. */
struct job_crew {
    struct client *client;
    const struct transfer_job *job;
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

static void close_item(struct job_crew *crew, struct open_item *item)
{
    const struct transfer_job *job = crew->job;

    mutex_unlock(&crew->lock);
    int code = job->close ? job->close(job->context, item->state, &item->outcome) : item->outcome.code;
    mutex_lock(&crew->lock);
    if (code < 0 && crew->failure.code == 0)
        crew->failure = item->outcome;
    free(item->state);
    free(item);
}

static void open_next(struct job_crew *crew)
{
    const struct transfer_job *job = crew->job;
    struct open_item *item = NEW(struct open_item), **last = &crew->waiting;
    size_t index = crew->next_index++;
    struct error err = {0};

    item->state = memory_zeroed(1, MAX(job->item_size, 1));
    crew->opening++;
    mutex_unlock(&crew->lock);
    int pieces = job->open(job->context, index, item->state, &err);
    mutex_lock(&crew->lock);
    crew->opening--;
    if (pieces > 1 || crew->opening == 0)
        condition_broadcast(&crew->changed);
    if (pieces < 0)
        item->outcome = err;
    if (pieces <= 0) {
        close_item(crew, item);
        return;
    }
    item->pieces = (size_t)pieces;
    while (*last)
        last = &(*last)->next;
    *last = item;
}

/* After an error the pieces that are left are only counted off. */
static void run_piece(struct job_crew *crew)
{
    struct open_item *item = crew->waiting;
    size_t piece = item->started++;
    struct error err = {0};

    if (item->started == item->pieces)
        crew->waiting = item->next;
    if (item->outcome.code == 0 && crew->failure.code < 0)
        item->outcome = crew->failure;
    if (item->outcome.code == 0) {
        item->running++;
        mutex_unlock(&crew->lock);
        int code = crew->job->piece(crew->job->context, item->state, piece, &err);
        mutex_lock(&crew->lock);
        item->running--;
        if (code < 0 && item->outcome.code == 0)
            item->outcome = err;
    }
    if (item->started == item->pieces && item->running == 0)
        close_item(crew, item);
}

static void work(void *argument)
{
    struct job_crew *crew = argument;
    LOCK_SCOPE(&crew->lock);

    for (;;) {
        if (crew->waiting)
            run_piece(crew);
        else if (crew->next_index < crew->job->count && crew->failure.code == 0 &&
                 client_pause(crew->client, 0, &crew->failure) == 0)
            open_next(crew);
        else if (crew->opening > 0)
            condition_wait(&crew->changed, &crew->lock);
        else
            return;
    }
}

int jobs_run(struct transfer *transfer, const struct transfer_job *job, struct error *err)
{
    struct job_crew crew = {.client = transfer->client, .job = job};
    struct thread *threads[TRANSFER_JOBS_MAX] = {0};
    size_t wanted =
        job->piece && job->count > 0 ? transfer->options.jobs : MIN(transfer->options.jobs, job->count);
    struct error unused;

    /* The caller's thread is one of them. If the system grants fewer, the job only takes longer. */
    for (size_t i = 1; i < wanted; i++)
        if (thread_start("transfer", work, &crew, &threads[i], &unused) < 0)
            break;
    work(&crew);
    for (size_t i = 1; i < wanted; i++)
        thread_join(threads[i]);
    if (crew.failure.code < 0)
        *err = crew.failure;
    return crew.failure.code;
}

struct each {
    job_visitor *visit;
    void *context;
};

static int visit_one(void *context, size_t index, void *item, struct error *err)
{
    const struct each *each = context;

    (void)item;
    return each->visit(each->context, index, err) < 0 ? err->code : 0;
}

int jobs_each(struct transfer *transfer, size_t count, job_visitor *visit, void *context, struct error *err)
{
    struct each each = {visit, context};

    return jobs_run(transfer, &(struct transfer_job){.count = count, .context = &each, .open = visit_one},
                    err);
}
