#include "server/consolidate/worker.h"

#include "server/consolidate/limits.h"
#include "tarn/base/thread.h"

enum slot_state {
    SLOT_FREE,
    SLOT_OFFERED,
    SLOT_RUNNING, /* the task is its thread's, but for its atomic members */
};

struct worker_slot {
    struct worker *worker;
    enum slot_state state;
    uint64_t pass, batch_id;
    struct arena arena;
    struct batch_task task;
};

struct worker {
    const struct job_context *context;
    struct task_group tasks;

    struct mutex lock;
    struct worker_slot slots[WORKER_SLOTS];
    struct consolidation_counts totals;
};

/* ---- The messages ---- */

static const struct field key_fields[] = {
    FIELD(1, record_key, bucket),
    FIELD(2, record_key, kind, .max = UINT8_MAX),
    FIELD(3, record_key, name, .max = RECORD_NAME_BYTES_MAX),
};
static SCHEMA(key_schema, record_key, key_fields, "a record's key");

static const struct field question_fields[] = {
    FIELD(1, worker_question, pass),
    FIELD(2, worker_question, batch_id),
    FIELD(3, worker_question, slot, .max = WORKER_SLOTS - 1),
    FIELD(4, worker_question, batch.first, .schema = &key_schema),
    FIELD(5, worker_question, batch.last, .schema = &key_schema),
    FIELD(6, worker_question, batch.before_us),
    FIELD(7, worker_question, batch.bucket),
    FIELD(8, worker_question, batch.prefix, .max = OBJECT_KEY_BYTES_MAX),
};
SCHEMA(worker_question_schema, worker_question, question_fields, "a batch to consolidate");

static const struct field slot_fields[] = {
    FIELD(1, slot_report, pass),    FIELD(2, slot_report, batch_id), FIELD(3, slot_report, busy),
    FIELD(4, slot_report, done.of), FIELD(5, slot_report, problem),
};
static SCHEMA(slot_schema, slot_report, slot_fields, "a report on a batch");

static bool has_every_slot(const void *answer)
{
    return ((const struct worker_answer *)answer)->slots.count == WORKER_SLOTS;
}

static const struct field answer_fields[] = {
    REPEATED(1, worker_answer, slots, .schema = &slot_schema, .count_max = WORKER_SLOTS),
};
SCHEMA(worker_answer_schema, worker_answer, answer_fields, "a node's report on its batches",
       .is_sound = has_every_slot);

/* ---- Taking batches, with the lock held ---- */

static void take_offer(struct worker *worker, const struct worker_question *question)
{
    struct worker_slot *slot = &worker->slots[question->slot];

    if (question->batch_id == 0 || slot->state != SLOT_FREE || slot->batch_id == question->batch_id)
        return;
    arena_release(&slot->arena);
    *slot = (struct worker_slot){.worker = worker,
                                 .state = SLOT_OFFERED,
                                 .pass = question->pass,
                                 .batch_id = question->batch_id,
                                 .task = {.context = worker->context, .batch = question->batch}};

    struct batch *batch = &slot->task.batch;
    batch->first.name = arena_copy(&slot->arena, batch->first.name);
    batch->last.name = arena_copy(&slot->arena, batch->last.name);
    batch->prefix = arena_copy(&slot->arena, batch->prefix);
}

static struct slot_report report_on(const struct worker_slot *slot)
{
    struct slot_report report = {
        .pass = slot->pass, .batch_id = slot->batch_id, .busy = slot->state != SLOT_FREE};

    if (report.busy) {
        report.done.of[CONSOLIDATED_BYTES] = slot->task.bytes_so_far;
    } else {
        report.done = slot->task.done;
        report.problem = slice_from(slot->task.failure.message);
    }
    return report;
}

static int serve(void *context, const struct peer_request *request, struct peer_reply *reply,
                 struct error *err)
{
    struct worker *worker = context;
    struct slot_report reports[WORKER_SLOTS];
    struct worker_question question;

    if (schema_decode(&worker_question_schema, request->head, NULL, &question, err) < 0)
        return err->code;
    LOCK_SCOPE(&worker->lock);
    take_offer(worker, &question);
    for (size_t i = 0; i < WORKER_SLOTS; i++) {
        if (worker->slots[i].pass != question.pass)
            worker->slots[i].task.cancelled = true;
        reports[i] = report_on(&worker->slots[i]);
    }
    schema_encode(&worker_answer_schema, &(struct worker_answer){{reports, WORKER_SLOTS, WORKER_SLOTS}},
                  &reply->head);
    return 0;
}

/* ---- Running them ---- */

static void run(void *argument)
{
    struct worker_slot *slot = argument;

    batch_run(&slot->task);
    LOCK_SCOPE(&slot->worker->lock);
    consolidation_counts_add(&slot->worker->totals, &slot->task.done);
    slot->state = SLOT_FREE;
}

static bool begin(struct worker *worker, struct worker_slot *slot)
{
    LOCK_SCOPE(&worker->lock);

    if (slot->state != SLOT_OFFERED)
        return false;
    slot->state = SLOT_RUNNING;
    return true;
}

static int64_t worker_step(void *job)
{
    struct worker *worker = job;

    for (size_t i = 0; i < WORKER_SLOTS; i++)
        if (begin(worker, &worker->slots[i]))
            task_group_start(&worker->tasks, TASK_YIELDING, run, &worker->slots[i]);
    return consolidation_limits.poll_ms;
}

static void release(void *job)
{
    for (size_t i = 0; i < WORKER_SLOTS; i++)
        arena_release(&((struct worker *)job)->slots[i].arena);
}

struct worker *worker_register(const struct job_context *context)
{
    static const struct job_type type = {.name = "take-batches", .step = worker_step, .release = release};
    struct worker *worker = NEW(struct worker);

    worker->context = context;
    worker->tasks.slots = scheduler_reserve(context->scheduler, WORKER_SLOTS);
    peers_handle(cluster_peers(context->cluster), CONSOLIDATION_ASK_WORKER, serve, worker);
    scheduler_add(context->scheduler, &type, worker);
    return worker;
}

struct consolidation_counts worker_totals(struct worker *worker)
{
    LOCK_SCOPE(&worker->lock);

    return worker->totals;
}
