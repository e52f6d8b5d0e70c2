#include "server/consolidate/pass.h"

#include <stdlib.h>

#include "server/consolidate/limits.h"
#include "server/consolidate/plan.h"
#include "server/consolidate/worker.h"
#include "tarn/base/random.h"

#define CALL_TIMEOUT_MS (2 * SECOND_MS)
/* A node that has not answered for this long has lost its batches. */
#define SILENCE_MS (20 * SECOND_MS)

struct assignment {
    struct planned_batch *planned; /* NULL if the slot has none */
    uint64_t batch_id;
    uint64_t bytes_counted;
    bool taken; /* else the offer is repeated */
};

struct helper {
    uint32_t node;
    bool online, answered;
    int64_t heard_ms;
    bool runs_other_pass;
    struct assignment slots[WORKER_SLOTS];
};

struct pass {
    const struct job_context *context;
    uint64_t id, batches;
    struct plan plan;
    struct backlog finished;
    VECTOR(struct helper) helpers;
    size_t assigned;
    struct pass_progress *progress;
};

static void pass_release(struct pass *pass)
{
    for (size_t i = 0; i < pass->helpers.count; i++)
        for (size_t slot = 0; slot < WORKER_SLOTS; slot++)
            planned_batch_free(pass->helpers.items[i].slots[slot].planned);
    free(pass->helpers.items);
    plan_release(&pass->plan);
}

static void unassign(struct pass *pass, struct assignment *assignment)
{
    planned_batch_free(assignment->planned);
    *assignment = (struct assignment){0};
    pass->assigned--;
}

static void lose(struct pass *pass, const struct helper *helper, struct assignment *assignment)
{
    error_set(&pass->progress->problem, ERR_UNAVAILABLE, "node %u did not finish its share", helper->node);
    unassign(pass, assignment);
}

/* ---- The nodes ---- */

static struct helper *helper_of(struct pass *pass, uint32_t node)
{
    for (size_t i = 0; i < pass->helpers.count; i++)
        if (pass->helpers.items[i].node == node)
            return &pass->helpers.items[i];

    struct helper *helper = VECTOR_PUSH(&pass->helpers);
    helper->node = node;
    return helper;
}

static void find_helpers(struct pass *pass, const struct catalog *catalog)
{
    SCOPED(arena) arena = {0};
    struct cluster_status status;

    cluster_status(pass->context->cluster, catalog, &arena, &status);
    for (size_t i = 0; i < pass->helpers.count; i++)
        pass->helpers.items[i].online = false;
    for (size_t i = 0; i < catalog->nodes.count; i++)
        helper_of(pass, status.nodes[i].id)->online = status.nodes[i].online;
    for (struct helper *helper = pass->helpers.items; helper < pass->helpers.items + pass->helpers.count;
         helper++)
        for (size_t slot = 0; slot < WORKER_SLOTS; slot++)
            if (helper->slots[slot].planned &&
                (!helper->online || clock_monotonic_ms() > helper->heard_ms + SILENCE_MS))
                lose(pass, helper, &helper->slots[slot]);
}

/* An earlier pass's batches may overlap these, and end soon once their nodes have heard of this one. */
static bool others_have_ended(const struct pass *pass)
{
    for (size_t i = 0; i < pass->helpers.count; i++)
        if (pass->helpers.items[i].answered && pass->helpers.items[i].runs_other_pass)
            return false;
    return true;
}

/* One batch for each node at a time, starting anywhere, so that a short pass is spread too. */
static void assign(struct pass *pass)
{
    size_t count = pass->helpers.count, start = random_below(count);

    for (size_t i = 0; i < count && pass->plan.count > 0; i++) {
        struct helper *helper = &pass->helpers.items[(start + i) % count];

        for (size_t slot = 0; slot < WORKER_SLOTS && helper->online && helper->answered; slot++) {
            if (helper->slots[slot].planned)
                continue;
            helper->slots[slot] = (struct assignment){.planned = plan_take(&pass->plan),
                                                      .batch_id = pass->id + ++pass->batches};
            pass->assigned++;
            break;
        }
    }
}

/* ---- Asking them ---- */

static void ask(struct pass *pass, struct fanout *fanout, size_t index, struct peer_call call)
{
    const struct helper *helper = &pass->helpers.items[index];
    struct worker_question question = {.pass = pass->id};
    SCOPED(buffer) head = {0};

    for (uint32_t slot = 0; slot < WORKER_SLOTS; slot++)
        if (helper->slots[slot].planned && !helper->slots[slot].taken)
            question = (struct worker_question){pass->id, helper->slots[slot].batch_id, slot,
                                                helper->slots[slot].planned->batch};
    schema_encode(&worker_question_schema, &question, &head);
    call.node = helper->node;
    call.head = buffer_slice(&head);
    call.tag = index;
    fanout_start(fanout, &call);
}

static void count_report(struct pass *pass, struct assignment *assignment, const struct slot_report *report)
{
    struct consolidation_counts done = report->done;
    struct backlog *left = &assignment->planned->size;

    done.of[CONSOLIDATED_BYTES] -= MIN(done.of[CONSOLIDATED_BYTES], assignment->bytes_counted);
    assignment->bytes_counted += done.of[CONSOLIDATED_BYTES];
    consolidation_counts_add(&pass->progress->done, &done);

    struct backlog finished = {.bytes = MIN(done.of[CONSOLIDATED_BYTES], left->bytes)};
    if (report->problem.size > 0) {
        error_set(&pass->progress->problem, ERR_CONFLICT, "%.*s", SLICE_ARGS(report->problem));
        finished.objects = MIN(done.of[CONSOLIDATED_OBJECTS], left->objects);
    } else if (!report->busy) {
        finished = *left;
    }
    left->bytes -= finished.bytes;
    backlog_add(&pass->finished, finished);
    assignment->taken = true;
    if (!report->busy)
        unassign(pass, assignment);
}

static void take_answer(struct pass *pass, const struct peer_result *result)
{
    struct helper *helper = &pass->helpers.items[result->tag];
    SCOPED(arena) arena = {0};
    struct worker_answer answer;
    struct error damaged;

    if (result->error.code < 0 ||
        schema_decode(&worker_answer_schema, result->head, &arena, &answer, &damaged) < 0)
        return;
    helper->answered = true;
    helper->heard_ms = clock_monotonic_ms();
    helper->runs_other_pass = false;
    for (size_t slot = 0; slot < WORKER_SLOTS; slot++) {
        const struct slot_report *report = &answer.slots.items[slot];
        struct assignment *assignment = &helper->slots[slot];

        helper->runs_other_pass |= report->busy && report->pass != pass->id;
        if (!assignment->planned)
            continue;
        if (report->batch_id == assignment->batch_id)
            count_report(pass, assignment, report);
        else if (assignment->taken)
            lose(pass, helper, assignment);
    }
}

static void exchange(struct pass *pass)
{
    struct cluster *cluster = pass->context->cluster;
    const struct catalog *catalog = cluster_catalog(cluster);
    struct fanout *fanout = fanout_new(cluster_peers(cluster));
    struct peer_call call = {.method = CONSOLIDATION_ASK_WORKER,
                             .revision = catalog->revision,
                             .deadline_ms = clock_monotonic_ms() + CALL_TIMEOUT_MS};

    find_helpers(pass, catalog);
    catalog_drop(catalog);
    if (others_have_ended(pass))
        assign(pass);
    for (size_t i = 0; i < pass->helpers.count; i++) {
        pass->helpers.items[i].answered = false;
        if (pass->helpers.items[i].online)
            ask(pass, fanout, i, call);
    }
    for (const struct peer_result *result; (result = fanout_wait(fanout, call.deadline_ms));)
        take_answer(pass, result);
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

/* ---- The pass ---- */

/* False once there is nothing to wait for. */
static bool advance(struct pass *pass, int64_t until_ms)
{
    struct pass_progress *progress = pass->progress;
    struct plan *plan = &pass->plan;
    struct error err;

    if (plan_extend(plan, until_ms, &err) < 0) {
        error_set(&progress->problem, err.code, "cannot list what is due: %s", err.message);
        plan->ended = true;
    }
    if (plan->count + pass->assigned > 0) {
        progress->working = true;
        exchange(pass);
    }
    progress->due =
        (struct backlog){plan->due.objects - pass->finished.objects, plan->due.bytes - pass->finished.bytes,
                         plan->due.extents - pass->finished.extents};
    return !plan->ended || plan->count + pass->assigned > 0;
}

void pass_run(const struct job_context *context, const struct batch *scope, pass_watcher *watch,
              void *watch_context, struct pass_progress *out)
{
    SCOPED(pass) pass = {.context = context, .id = random_u64() / 2, .progress = out};

    *out = (struct pass_progress){.done = out->done};
    plan_init(&pass.plan, context->cluster, scope);
    for (;;) {
        int64_t until_ms = clock_monotonic_ms() + consolidation_limits.poll_ms;

        if (!advance(&pass, until_ms))
            break;
        if (!watch(watch_context, out) ||
            !scheduler_pause(context->scheduler, until_ms - clock_monotonic_ms())) {
            error_set(&out->problem, ERR_CANCELLED, "the pass was called off");
            break;
        }
    }
    out->working = false;
}
