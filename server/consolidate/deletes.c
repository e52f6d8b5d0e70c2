#include "server/consolidate/deletes.h"

#define CONSOLIDATION_ASK_DELETES (PEER_METHODS_JOBS + 10)
#define WAIT_MS_MAX MINUTE_MS
#define POLL_MS 500
#define CALL_TIMEOUT_MS SECOND_MS
#define CANDIDATES_READ_MAX 2048
/* The GC has come back to an entry by this long after its expiry. */
#define AFTER_EXPIRY_US (3 * SECOND_MS * 1000)

struct question {
    int64_t age_ms; /* of the request */
};

struct answer {
    bool pending;
};

static const struct field question_fields[] = {FIELD(1, question, age_ms, .max = DAY_MS)};
static SCHEMA(question_schema, question, question_fields, "a question about deletes");
static const struct field answer_fields[] = {FIELD(1, answer, pending)};
static SCHEMA(answer_schema, answer, answer_fields, "an answer about deletes");

/* One that a read or an upload holds back is not worth waiting for. */
static bool will_go_soon(const struct gc_candidate *candidate, int64_t now_us)
{
    bool is_untried = candidate->queued_us == candidate->released_us;

    return is_untried || (int64_t)candidate->expiry_us + AFTER_EXPIRY_US > now_us;
}

static int serve(void *context, const struct peer_request *request, struct peer_reply *reply,
                 struct error *err)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(context, stores);
    int64_t now_us = clock_wall_us();
    struct question question;
    struct answer answer = {0};

    if (schema_decode(&question_schema, request->head, NULL, &question, err) < 0)
        return err->code;
    for (size_t i = 0; i < count && !answer.pending; i++) {
        SCOPED(gc_batch) batch = {0};

        if (gc_queue_read(stores[i], 0, now_us + WAIT_MS_MAX * 1000, CANDIDATES_READ_MAX, &batch, err) < 0)
            return err->code;
        for (const struct gc_candidate *candidate = batch.candidates.items;
             candidate < batch.candidates.items + batch.candidates.count; candidate++)
            answer.pending |= candidate->is_referrer && candidate->owner.key.size > 0 &&
                              candidate->released_us <= now_us - question.age_ms * 1000 &&
                              will_go_soon(candidate, now_us);
    }
    schema_encode(&answer_schema, &answer, &reply->head);
    return 0;
}

void deletes_serve(const struct job_context *context)
{
    peers_handle(cluster_peers(context->cluster), CONSOLIDATION_ASK_DELETES, serve, context->cluster);
}

static bool any_pending(struct cluster *cluster, int64_t age_ms)
{
    const struct catalog *catalog = cluster_catalog(cluster);
    struct fanout *fanout = fanout_new(cluster_peers(cluster));
    SCOPED(buffer) head = {0};
    bool pending = false;

    schema_encode(&question_schema, &(struct question){age_ms}, &head);
    struct peer_call call = {.method = CONSOLIDATION_ASK_DELETES,
                             .revision = catalog->revision,
                             .deadline_ms = clock_monotonic_ms() + CALL_TIMEOUT_MS,
                             .head = buffer_slice(&head)};
    for (size_t i = 0; i < catalog->nodes.count; i++) {
        call.node = catalog->nodes.items[i].id;
        fanout_start(fanout, &call);
    }
    catalog_drop(catalog);
    for (const struct peer_result *result; !pending && (result = fanout_wait(fanout, call.deadline_ms));) {
        struct answer answer;
        struct error damaged;

        pending = result->error.code == 0 &&
                  schema_decode(&answer_schema, result->head, NULL, &answer, &damaged) == 0 && answer.pending;
    }
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return pending;
}

void deletes_await(const struct job_context *context, int64_t reclaim_grace_ms)
{
    int64_t began_ms = clock_monotonic_ms();

    for (int64_t age_ms = 0; reclaim_grace_ms < WAIT_MS_MAX && age_ms < WAIT_MS_MAX &&
                             any_pending(context->cluster, age_ms) &&
                             scheduler_pause(context->scheduler, POLL_MS);)
        age_ms = clock_monotonic_ms() - began_ms;
}
