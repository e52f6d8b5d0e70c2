#include "server/blob/filer.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/thread.h"
#include "tarn/base/worker.h"

#define WAIT_MS 500
#define THREADS_MAX 64
#define QUEUE_MAX 16384

struct filing {
    struct filer *filer;
    struct arena arena;
    struct note note;

    /* Under the filer's lock. */
    struct store *store; /* that it is being written to, and since when */
    int64_t since_ms;
    LIST_ENTRY(filing) link;
    struct condition finished;
    bool done, abandoned; /* whoever sets the second of them frees the filing */
};

struct filer {
    struct cluster *cluster;
    struct workers *workers;
    struct mutex lock;
    LIST_HEAD(, filing) writing;
};

static void filing_free(struct filing *filing)
{
    arena_release(&filing->arena);
    free(filing);
}

static bool is_stuck(struct filer *filer, const struct store *store)
{
    LOCK_SCOPE(&filer->lock);

    for (const struct filing *other = LIST_FIRST(&filer->writing); other; other = LIST_NEXT(other, link))
        if (other->store == store && clock_monotonic_ms() - other->since_ms >= WAIT_MS)
            return true;
    return false;
}

static int put_in(struct filing *filing, struct store *store, struct error *err)
{
    struct filer *filer = filing->filer;

    mutex_lock(&filer->lock);
    filing->store = store;
    filing->since_ms = clock_monotonic_ms();
    LIST_INSERT_HEAD(&filer->writing, filing, link);
    mutex_unlock(&filer->lock);

    int result = store_put_note(store, filing->note.space, filing->note.key, filing->note.value, false, err);

    LOCK_SCOPE(&filer->lock);
    LIST_REMOVE(filing, link);
    return result;
}

/* A store that hangs comes last, or it would take every worker in turn. */
static int put_in_any_store(struct filing *filing, struct error *err)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(filing->filer->cluster, stores);
    struct store *stuck = NULL;

    error_set(err, ERR_UNAVAILABLE, "this node has no store online");
    for (size_t i = 0; i < count; i++) {
        struct store *store = stores[(filing->note.choice % count + i) % count];

        if (is_stuck(filing->filer, store))
            stuck = store;
        else if (put_in(filing, store, err) == 0)
            return 0;
    }
    return stuck ? put_in(filing, stuck, err) : err->code;
}

static void file_on_worker(void *argument)
{
    struct filing *filing = argument;
    struct error err;

    if (put_in_any_store(filing, &err) < 0)
        log_warning("%s: %s", filing->note.loss, err.message);

    LOCK_SCOPE(&filing->filer->lock);
    filing->done = true;
    if (filing->abandoned)
        filing_free(filing);
    else
        condition_signal(&filing->finished);
}

void filer_put(struct filer *filer, const struct note *note)
{
    int64_t deadline_ms = clock_monotonic_ms() + WAIT_MS;
    struct filing *filing = NEW(struct filing);
    struct error err;

    filing->filer = filer;
    filing->note = *note;
    filing->note.key = arena_copy(&filing->arena, note->key);
    filing->note.value = arena_copy(&filing->arena, note->value);
    if (workers_submit(filer->workers, file_on_worker, filing, &err) < 0) {
        log_warning("%s: %s", note->loss, err.message);
        filing_free(filing);
        return;
    }

    LOCK_SCOPE(&filer->lock);
    while (!filing->done && condition_wait_until(&filing->finished, &filer->lock, deadline_ms))
        continue;
    filing->abandoned = true;
    if (filing->done)
        filing_free(filing);
}

struct filer *filer_new(struct cluster *cluster)
{
    struct filer *filer = NEW(struct filer);

    filer->cluster = cluster;
    filer->workers = workers_new("note", THREADS_MAX, QUEUE_MAX);
    return filer;
}

void filer_free(struct filer *filer)
{
    workers_free(filer->workers);
    free(filer);
}
