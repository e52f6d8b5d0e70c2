/* gc.c - works off the queues of candidates in this node's stores, a batch at a time. */
#include "server/gc/gc.h"

#include "tarn/base/log.h"
#include "tarn/base/random.h"
#include "tarn/record_moves.h"
#include "tarn/store.h"

#define GRACE_DEFAULT_MS (10 * SECOND_MS)
#define PROOFS_AT_ONCE 17
#define BATCH_CANDIDATES_MAX 512
#define POLL_MS 500
#define RETRY_MS_MIN SECOND_MS
#define RETRY_MS_MAX (30 * MINUTE_MS)
#define REWIND_EVERY_MS MINUTE_MS
#define COMPLAIN_EVERY_MS MINUTE_MS

/* Scans go on where they ended, and so do not wade through the notes that they deleted. */
struct cursor {
    struct store *store;
    int64_t from_us;
    int64_t rewound_ms;
};

struct gc {
    struct gc_pass pass;
    int64_t grace_us;
    struct cursor cursors[NODE_STORES_MAX];
    int64_t quiet_until_ms;
};

static void complain(struct gc *gc, const struct error *err)
{
    int64_t now_ms = clock_monotonic_ms();

    if (now_ms < gc->quiet_until_ms || err->code == ERR_CANCELLED)
        return;
    gc->quiet_until_ms = now_ms + COMPLAIN_EVERY_MS;
    log_warning("cannot free the space of some deleted objects yet, and will try again: %s", err->message);
}

/* The longer a candidate has waited, the more seldom it is tried. */
static int64_t retry_delay_us(const struct gc_candidate *candidate, int64_t now_us)
{
    int64_t delay_ms = (now_us - MAX(candidate->released_us, (int64_t)candidate->expiry_us)) / 1000 / 4;

    return MIN(MAX(delay_ms, RETRY_MS_MIN), RETRY_MS_MAX) * 1000;
}

static int settle(struct gc *gc, struct store *store, const struct gc_batch *batch, struct error *err)
{
    int64_t now_us = clock_wall_us();

    for (size_t i = 0; i < batch->candidates.count; i++) {
        const struct gc_candidate *candidate = &batch->candidates.items[i];
        int64_t again_us = now_us + retry_delay_us(candidate, now_us);

        if (candidate->is_referrer)
            again_us = MAX(again_us, (int64_t)candidate->expiry_us);
        if ((gc_is_pending(candidate) ? gc_queue_postpone(store, candidate, again_us - gc->grace_us, err)
                                      : gc_queue_remove(store, candidate, err)) < 0)
            return err->code;
    }
    return 0;
}

static int await_journals(const struct gc_pass *pass, struct error *err)
{
    SCOPED(session) session;

    session_init(&session, pass->cluster);
    for (size_t i = 0; i < pass->batch->candidates.count; i++)
        if (pass->batch->candidates.items[i].proven_run && gc_is_pending(&pass->batch->candidates.items[i]))
            return register_await_journals(&session.caller, err);
    return 0;
}

/* Returns the number of candidates that it took. */
static int work_off_batch(struct gc *gc, struct cursor *cursor, struct error *err)
{
    SCOPED(gc_batch) batch = {0};
    struct gc_pass pass = gc->pass;
    int64_t until_us = clock_wall_us() - gc->grace_us;

    if (gc_queue_read(cursor->store, cursor->from_us, until_us, BATCH_CANDIDATES_MAX, &batch, err) < 0)
        return err->code;
    if (batch.candidates.count == 0)
        return 0;
    cursor->from_us = batch.candidates.items[batch.candidates.count - 1].queued_us;
    pass.batch = &batch;
    if (gc_prove(&pass, err) < 0)
        complain(gc, err);
    if (await_journals(&pass, err) == 0) /* J4 */
        gc_delete(&pass);
    else if (err->code != ERR_STALE)
        complain(gc, err);
    if (settle(gc, cursor->store, &batch, err) < 0)
        return err->code;
    return (int)batch.candidates.count;
}

/* A note can land behind the cursor, as when the clock steps back. */
static void aim_cursor(struct cursor *cursor, struct store *store)
{
    int64_t now_ms = clock_monotonic_ms();

    if (cursor->store != store || now_ms - cursor->rewound_ms >= REWIND_EVERY_MS)
        *cursor = (struct cursor){.store = store, .rewound_ms = now_ms};
}

static int64_t gc_step(void *argument)
{
    struct gc *gc = argument;
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(gc->pass.cluster, stores);
    bool behind = false;

    for (size_t i = 0; i < count && scheduler_pause(gc->pass.scheduler, 0); i++) {
        struct error err;

        aim_cursor(&gc->cursors[i], stores[i]);

        int taken = work_off_batch(gc, &gc->cursors[i], &err);
        if (taken < 0)
            complain(gc, &err);
        behind |= taken == BATCH_CANDIDATES_MAX;
    }
    return behind ? 0 : POLL_MS;
}

static void begin_run(void *job)
{
    struct gc *gc = job;

    gc->pass.run = random_u64() | 1;
    gc->pass.run_started_ms = clock_monotonic_ms();
}

void gc_register(const struct job_context *context, int64_t grace_ms)
{
    static const struct job_type type = {.name = "gc", .prepare = begin_run, .step = gc_step};
    struct gc *gc = NEW(struct gc);

    gc->grace_us = (grace_ms ? grace_ms : GRACE_DEFAULT_MS) * 1000;
    gc->pass = (struct gc_pass){.cluster = context->cluster,
                                .scheduler = context->scheduler,
                                .slots = scheduler_reserve(context->scheduler, PROOFS_AT_ONCE)};
    scheduler_add(context->scheduler, &type, gc);
}
