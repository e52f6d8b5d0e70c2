#include "server/consolidate/consolidate.h"

#include <inttypes.h>
#include <string.h>

#include "server/consolidate/deletes.h"
#include "server/consolidate/limits.h"
#include "server/consolidate/pass.h"
#include "server/consolidate/worker.h"
#include "tarn/base/log.h"
#include "tarn/base/text.h"
#include "tarn/base/thread.h"
#include "tarn/extent.h"

#define DEFAULT_AFTER_MS (10 * MINUTE_MS)
/* So a record is scanned about this often before it is old enough. */
#define PASSES_PER_WAIT 4
#define BETWEEN_PASSES_MS_MAX HOUR_MS
#define REQUESTS_MAX 32
/* A request ends with its problem after this many passes in a row have left work and done none. */
#define FRUITLESS_PASSES_MAX 5
#define ASK_TIMEOUT_MS SECOND_MS

struct request {
    uint64_t ticket, bucket;
    uint8_t prefix[OBJECT_KEY_BYTES_MAX];
    size_t prefix_size;
    bool open; /* it keeps its place while it is */
    struct pass_progress progress;
};

struct consolidator {
    const struct job_context *context;
    struct worker *worker;
    int64_t after_ms, reclaim_grace_ms;
    int64_t next_pass_ms; /* the job's own */

    struct mutex lock;
    struct request requests[REQUESTS_MAX];
    struct request *serving;     /* NULL during a routine pass */
    struct pass_progress latest; /* of the present pass or the last */
};

/* ---- Passes ---- */

static struct request *oldest_open_request(struct consolidator *consolidator)
{
    struct request *oldest = NULL;

    for (struct request *request = consolidator->requests; request < consolidator->requests + REQUESTS_MAX;
         request++)
        if (request->open && (!oldest || request->ticket < oldest->ticket))
            oldest = request;
    return oldest;
}

/* A routine pass gives way to a request, and to another leader. */
static bool publish(void *context, const struct pass_progress *progress)
{
    struct consolidator *consolidator = context;
    bool leads = cluster_is_first_online(consolidator->context->cluster);
    LOCK_SCOPE(&consolidator->lock);

    consolidator->latest = *progress;
    if (consolidator->serving)
        consolidator->serving->progress = *progress;
    return consolidator->serving || (leads && !oldest_open_request(consolidator));
}

static void run_pass(struct consolidator *consolidator, const struct batch *scope,
                     struct pass_progress *progress)
{
    const struct catalog *catalog = cluster_catalog(consolidator->context->cluster);
    bool suspended = !extents_may_shrink(&catalog->map);

    catalog_drop(catalog);
    if (suspended)
        error_set(&progress->problem, ERR_CONFLICT,
                  "it waits for the end of the recovery; see 'tarn partitions resume'");
    else
        pass_run(consolidator->context, scope, publish, consolidator, progress);
    publish(consolidator, progress);
}

static void log_outcome(const struct pass_progress *progress)
{
    const uint64_t *done = progress->done.of;

    if (done[CONSOLIDATED_OBJECTS] + done[EXTENTS_REWRITTEN] > 0)
        log_info("consolidated %" PRIu64 " objects (%s), made %" PRIu64 " extents and rewrote %" PRIu64,
                 done[CONSOLIDATED_OBJECTS], text_size(done[CONSOLIDATED_BYTES]).text, done[EXTENTS_MADE],
                 done[EXTENTS_REWRITTEN]);
    if (done[CONSOLIDATION_FAILURES] > 0 && progress->problem.code == ERR_CONFLICT)
        log_warning("some consolidation is left for a later pass: %s", progress->problem.message);
}

static uint64_t work_done(const struct pass_progress *progress)
{
    return progress->done.of[CONSOLIDATED_BYTES] + progress->done.of[EXTENTS_REWRITTEN];
}

/* One pass that leaves nothing has done all that was due when the request was made. */
static void serve_request(struct consolidator *consolidator, struct request *request)
{
    struct batch scope = {.before_us = UINT64_MAX,
                          .bucket = request->bucket,
                          .prefix = slice_of(request->prefix, request->prefix_size)};
    struct pass_progress progress = {0};

    deletes_await(consolidator->context, consolidator->reclaim_grace_ms);
    for (int fruitless = 0;;) {
        uint64_t before = work_done(&progress);

        run_pass(consolidator, &scope, &progress);
        fruitless = work_done(&progress) > before ? 0 : fruitless + 1;
        if (progress.problem.code == 0 || fruitless == FRUITLESS_PASSES_MAX ||
            !scheduler_pause(consolidator->context->scheduler,
                             consolidation_limits.poll_ms << fruitless >> 1))
            break;
        /* What clients write from now on must not keep the request going. */
        if (scope.before_us == UINT64_MAX)
            scope.before_us = registers_now_us(cluster_registers(consolidator->context->cluster));
    }
    log_outcome(&progress);
    if (!scheduler_pause(consolidator->context->scheduler, 0))
        return;
    LOCK_SCOPE(&consolidator->lock);
    request->open = false;
}

static void run_routine_pass(struct consolidator *consolidator)
{
    uint64_t now_us = registers_now_us(cluster_registers(consolidator->context->cluster));
    uint64_t after_ms = MIN((uint64_t)consolidator->after_ms, now_us / 1000);
    struct pass_progress progress = {0};

    run_pass(consolidator, &(struct batch){.before_us = now_us - after_ms * 1000}, &progress);
    log_outcome(&progress);
}

static void schedule(struct consolidator *consolidator)
{
    consolidator->next_pass_ms =
        clock_monotonic_ms() + MIN(consolidator->after_ms / PASSES_PER_WAIT, BETWEEN_PASSES_MS_MAX);
}

static void prepare(void *job)
{
    schedule(job);
}

static int64_t consolidate_step(void *job)
{
    struct consolidator *consolidator = job;

    mutex_lock(&consolidator->lock);
    struct request *request = consolidator->serving = oldest_open_request(consolidator);
    mutex_unlock(&consolidator->lock);
    if (request) {
        bool request_had_scope = request->bucket != 0;

        serve_request(consolidator, request);
        if (request_had_scope)
            consolidator->next_pass_ms = 0; /* so that the status shows the rest again */
        return 0;
    }
    if (consolidator->after_ms != CONSOLIDATE_NEVER && clock_monotonic_ms() >= consolidator->next_pass_ms) {
        if (cluster_is_first_online(consolidator->context->cluster))
            run_routine_pass(consolidator);
        schedule(consolidator);
    }
    return consolidation_limits.poll_ms;
}

/* ---- Requests and reports ---- */

static const struct field request_fields[] = {
    FIELD(1, consolidation_request, ticket),
    FIELD(2, consolidation_request, bucket),
    FIELD(3, consolidation_request, prefix, .max = OBJECT_KEY_BYTES_MAX),
};
static SCHEMA(request_schema, consolidation_request, request_fields, "a request to consolidate");

static const struct field report_fields[] = {
    FIELD(1, consolidation_report, answered),  FIELD(2, consolidation_report, automatic),
    FIELD(3, consolidation_report, working),   FIELD(4, consolidation_report, due.objects),
    FIELD(5, consolidation_report, due.bytes), FIELD(6, consolidation_report, due.extents),
    FIELD(7, consolidation_report, done.of),   FIELD(8, consolidation_report, problem),
};
static SCHEMA(report_schema, consolidation_report, report_fields, "a report on consolidation");

/* A new one takes the place of the oldest that has ended. NULL if all are open. */
static struct request *find_or_add(struct consolidator *consolidator,
                                   const struct consolidation_request *asked)
{
    struct request *place = NULL;

    for (struct request *request = consolidator->requests; request < consolidator->requests + REQUESTS_MAX;
         request++) {
        if (request->ticket == asked->ticket && request->bucket == asked->bucket &&
            slice_equal(slice_of(request->prefix, request->prefix_size), asked->prefix))
            return request;
        if (!request->open && (!place || request->ticket < place->ticket))
            place = request;
    }
    if (!place)
        return NULL;
    *place = (struct request){
        .ticket = asked->ticket, .bucket = asked->bucket, .prefix_size = asked->prefix.size, .open = true};
    if (asked->prefix.size > 0)
        memcpy(place->prefix, asked->prefix.data, asked->prefix.size);
    return place;
}

static int serve(void *context, const struct peer_request *call, struct peer_reply *reply, struct error *err)
{
    struct consolidator *consolidator = context;
    struct consolidation_request asked;

    if (schema_decode(&request_schema, call->head, NULL, &asked, err) < 0)
        return err->code;
    LOCK_SCOPE(&consolidator->lock);
    const struct request *request = asked.ticket != 0 ? find_or_add(consolidator, &asked) : NULL;
    if (asked.ticket != 0 && !request)
        return error_set(err, ERR_BUSY, "%d requests to consolidate are waiting already", REQUESTS_MAX);

    const struct pass_progress *progress = request ? &request->progress : &consolidator->latest;
    struct consolidation_report report = {.answered = true,
                                          .automatic = consolidator->after_ms != CONSOLIDATE_NEVER,
                                          .working = request ? request->open : progress->working,
                                          .due = progress->due,
                                          .done = progress->done};
    if (progress->problem.code < 0 && progress->problem.code != ERR_CANCELLED)
        report.problem = slice_from(progress->problem.message);
    schema_encode(&report_schema, &report, &reply->head);
    return 0;
}

void consolidate_report(struct consolidator *consolidator, const struct catalog *catalog,
                        const struct consolidation_request *request, struct arena *arena,
                        struct consolidation_report *out)
{
    struct cluster *cluster = consolidator->context->cluster;
    SCOPED(buffer) head = {0};
    SCOPED(buffer) reply = {0};
    struct error err;

    schema_encode(&request_schema, request, &head);
    struct peer_call call = {.node = job_first_online(cluster, catalog),
                             .method = CONSOLIDATION_ASK_LEADER,
                             .revision = catalog->revision,
                             .deadline_ms = clock_monotonic_ms() + ASK_TIMEOUT_MS,
                             .head = buffer_slice(&head)};
    if (peers_call(cluster_peers(cluster), &call, &reply, &err) < 0 ||
        schema_decode(&report_schema, arena_copy(arena, buffer_slice(&reply)), NULL, out, &err) < 0)
        *out = (struct consolidation_report){.problem = arena_copy(arena, slice_from(err.message))};
}

struct consolidation_counts consolidate_own_counts(struct consolidator *consolidator)
{
    return worker_totals(consolidator->worker);
}

struct consolidator *consolidate_register(const struct job_context *context, int64_t after_ms,
                                          int64_t reclaim_grace_ms)
{
    static const struct job_type type = {.name = "consolidate", .prepare = prepare, .step = consolidate_step};
    struct consolidator *consolidator = NEW(struct consolidator);

    consolidator->context = context;
    consolidator->after_ms = after_ms > 0 ? after_ms : DEFAULT_AFTER_MS;
    consolidator->reclaim_grace_ms = reclaim_grace_ms;
    consolidator->worker = worker_register(context);
    deletes_serve(context);
    peers_handle(cluster_peers(context->cluster), CONSOLIDATION_ASK_LEADER, serve, consolidator);
    scheduler_add(context->scheduler, &type, consolidator);
    return consolidator;
}
