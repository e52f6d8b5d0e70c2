#include "server/admin/metrics.h"

#include <stdlib.h>

#include "server/admin/public.h"
#include "server/admin/repair.h"
#include "server/admin/replication.h"
#include "tarn/digest.h"
#include "tarn/traffic.h"

static void single_gauge(struct exposition *out, const char *name, const char *help, double value)
{
    expose_gauge(out, name, help);
    expose_sample(out, "", value);
}

static void single_counter(struct exposition *out, const char *name, const char *help, uint64_t value)
{
    expose_counter(out, name, help);
    expose_sample(out, "", (double)value);
}

static const char *operation_label(struct exposition *out, const struct operation_traffic *operation)
{
    return expose_label(out, "", "operation", slice_from(operation->name));
}

static void add_durations(struct exposition *out, const struct operation_traffic *operation)
{
    const char *labels = operation_label(out, operation);
    uint64_t so_far = 0;

    for (size_t step = 0; step < LATENCY_STEPS; step++) {
        const char *bound = step < LATENCY_STEPS - 1
                                ? arena_printf(out->arena, "%g", (double)latency_bounds_us[step] / 1e6)
                                : "+Inf";

        so_far += operation->latencies.of[step];
        expose_part(out, "_bucket", expose_label(out, labels, "le", slice_from(bound)), (double)so_far);
    }
    expose_part(out, "_sum", labels, (double)operation->duration_us / 1e6);
    expose_part(out, "_count", labels, (double)so_far);
}

static void add_errors(struct exposition *out, const struct operation_traffic *operation)
{
    for (size_t i = 0; i < operation->errors.count; i++) {
        const struct error_tally *tally = &operation->errors.items[i];

        expose_sample(out,
                      expose_label(out, operation_label(out, operation), "code", slice_from(tally->code)),
                      (double)tally->count);
    }
}

static void add_traffic(struct exposition *out, struct traffic *traffic)
{
    struct traffic_totals totals;
    uint64_t server_errors = 0;

    traffic_read(traffic, out->arena, &totals);
    const struct operation_traffic *operations = totals.operations.items;
    expose_counter(out, "s3_requests_total", "S3 requests that have ended.");
    for (size_t i = 0; i < totals.operations.count; i++) {
        expose_sample(out, operation_label(out, &operations[i]), (double)operations[i].requests);
        server_errors += operations[i].server_errors;
    }
    expose_counter(out, "s3_errors_total", "S3 requests that failed, by the code that the client saw.");
    for (size_t i = 0; i < totals.operations.count; i++)
        add_errors(out, &operations[i]);
    expose_histogram(out, "s3_request_duration_seconds",
                     "From a request's headers to the last byte of its reply.");
    for (size_t i = 0; i < totals.operations.count; i++)
        add_durations(out, &operations[i]);
    single_counter(out, "s3_server_errors_total", "S3 requests that failed through no fault of the client.",
                   server_errors);
    single_counter(out, "s3_received_bytes_total", "Bytes of request bodies.", totals.received_bytes);
    single_counter(out, "s3_sent_bytes_total", "Bytes of reply bodies.", totals.sent_bytes);
    single_counter(out, "s3_batch_items_total", "Items that batched reads asked for.", totals.batch_items);
    single_counter(out, "s3_batch_error_entries_total", "Items of batched reads that became error entries.",
                   totals.batch_error_entries);
}

static void add_peer_calls(struct exposition *out, struct peers *peers)
{
    static const char *const kinds[PEER_RANGES] = {"cluster", "record", "shard", "upkeep", "admin"};

    expose_counter(out, "peer_calls_total", "Calls that this node has made, to itself or to another.");
    for (size_t range = 0; range < PEER_RANGES; range++)
        for (int to_self = 0; to_self <= 1; to_self++)
            expose_sample(
                out,
                arena_printf(out->arena, "kind=\"%s\",to=\"%s\"", kinds[range], to_self ? "self" : "other"),
                (double)peers_calls_started(peers, range, to_self));
}

static void add_nodes(struct exposition *out, const struct catalog *catalog,
                      const struct cluster_status *status)
{
    const char **labels = ARENA_ARRAY(out->arena, const char *, catalog->nodes.count);

    expose_gauge(out, "node_online", "1 if this node hears from that one.");
    for (size_t i = 0; i < catalog->nodes.count; i++) {
        labels[i] = expose_label(out, "", "node", catalog->nodes.items[i].name);
        expose_sample(out, labels[i], status->nodes[i].online);
    }
    expose_gauge(out, "node_clock_offset_seconds", "That node's clock less this node's.");
    for (size_t i = 0; i < catalog->nodes.count; i++)
        expose_sample(out, labels[i], (double)status->nodes[i].clock_offset_ms / 1e3);
}

static void add_tolerance(struct exposition *out, struct tolerance tolerance, bool has_racks)
{
    expose_gauge(out, "cluster_tolerated_failures",
                 "How many more of this kind may fail; negative if some data is out of reach now.");
    if (has_racks)
        expose_sample(out, "kind=\"rack\"", tolerance.racks);
    expose_sample(out, "kind=\"node\"", tolerance.nodes);
    expose_sample(out, "kind=\"drive\"", tolerance.drives);
    expose_sample(out, "kind=\"store\"", tolerance.stores);
}

static void add_repair(struct exposition *out, const struct repair_report *report)
{
    static const struct {
        enum repair_count count;
        const char *name, *help;
    } gauges[] = {
        {FOUND_UNRECOVERABLE, "cluster_unrecoverable_blobs",
         "Blobs with too few shards in reach to be read."},
        {FOUND_MISPLACED, "cluster_misplaced_blobs", "Whole blobs that are to be moved or widened."},
        {FOUND_LAGGING, "cluster_lagging_records", "Records that a store lacks."},
        {LEFT_BYTES, "cluster_repair_remaining_bytes", "What repair has yet to write."},
        {SCRUB_BYTES, "cluster_scrub_read_bytes", "What the present or last scrub has read."},
        {SCRUB_BYTES_EXPECTED, "cluster_scrub_expected_bytes", "What it has to read in all."},
        {SCRUB_DAMAGED, "cluster_scrub_damaged_shards", "Rotten shards that it found."},
        {SCRUB_MISSING, "cluster_scrub_missing_shards", "Missing shards that it found."},
    };

    single_gauge(out, "cluster_degraded_blobs",
                 "Blobs with a shard that is missing, damaged or out of reach.",
                 (double)admin_degraded_blobs(&report->counts));
    for (size_t i = 0; i < COUNT_OF(gauges); i++)
        single_gauge(out, gauges[i].name, gauges[i].help, (double)report->counts.of[gauges[i].count]);
    single_gauge(out, "cluster_repair_blocked", "1 if something holds repair up; tarn status says what.",
                 report->problem != NULL);
    single_gauge(out, "cluster_scrub_last_end_timestamp_seconds",
                 "When the last whole scrub ended; 0 if none has.", (double)report->scrubbed_ms / 1e3);
}

static void add_own_repair(struct exposition *out, struct repair_counts counts)
{
    single_counter(out, "repair_rebuilt_shards_total", "Shards that this node rebuilt.",
                   counts.of[DONE_SHARDS_REBUILT]);
    single_counter(out, "repair_moved_shards_total", "Shards that this node moved.",
                   counts.of[DONE_SHARDS_MOVED]);
    single_counter(out, "repair_written_bytes_total", "What it wrote for both.", counts.of[DONE_BYTES]);
    single_counter(out, "repair_failures_total", "Attempts that failed, and will be repeated.",
                   counts.of[DONE_FAILURES]);
}

static void add_consolidation(struct exposition *out, struct jobs *jobs, const struct catalog *catalog)
{
    static const char *const counters[CONSOLIDATION_COUNTS][2] = {
        [CONSOLIDATED_OBJECTS] = {"consolidated_objects_total", "Objects that this node moved into extents."},
        [CONSOLIDATED_BYTES] = {"consolidated_bytes_total", "Their bytes."},
        [EXTENTS_MADE] = {"extents_made_total", "Extents that it made for them."},
        [EXTENTS_REWRITTEN] = {"extents_rewritten_total", "Extents that it rewrote."},
        [EXTENT_BYTES_DROPPED] = {"extent_dropped_bytes_total",
                                  "Deleted bytes that those rewrites left out."},
        [CONSOLIDATION_FAILURES] = {"consolidation_failures_total",
                                    "Attempts that failed, and will be repeated."},
    };
    struct consolidation_counts own = jobs_consolidation_counts(jobs);
    struct consolidation_report report;

    for (size_t i = 0; i < CONSOLIDATION_COUNTS; i++)
        single_counter(out, counters[i][0], counters[i][1], own.of[i]);
    jobs_consolidation_report(jobs, catalog, &(struct consolidation_request){0}, out->arena, &report);
    if (!report.automatic && !report.working) /* no node looks at what is due */
        return;
    single_gauge(out, "cluster_consolidation_due_objects", "Objects that wait to be packed into extents.",
                 (double)report.due.objects);
    single_gauge(out, "cluster_consolidation_due_bytes", "Their bytes.", (double)report.due.bytes);
    single_gauge(out, "cluster_consolidation_due_extents", "Extents that may need a rewrite.",
                 (double)report.due.extents);
    single_gauge(out, "cluster_consolidation_blocked", "1 if the last pass left work; tarn status says why.",
                 report.problem.size > 0);
}

static void add_all(struct exposition *out, struct admin *admin, struct session *session, bool with_names)
{
    const struct catalog *catalog = session->catalog;
    struct pool *pool = cluster_pool(admin->cluster);
    struct cluster_status status;
    struct repair_report report;

    cluster_status(admin->cluster, catalog, out->arena, &status);
    jobs_repair_report(admin->jobs, catalog, (struct repair_request){0}, out->arena, &report);
    expose_gauge(out, "build_info", "Always 1.");
    expose_sample(out, expose_label(out, "", "version", SLICE(PACKAGE_VERSION)), 1);
    add_traffic(out, admin->traffic);
    add_peer_calls(out, cluster_peers(admin->cluster));
    single_gauge(out, "transfer_memory_used_bytes", "Held by bodies in flight.",
                 (double)pool_bytes_used(pool));
    single_gauge(out, "transfer_memory_limit_bytes", "Beyond this, requests get SlowDown.",
                 (double)pool_bytes_max(pool));

    single_gauge(out, "cluster_readable", "1 if enough stores and drives are in reach to read.",
                 status.readable);
    single_gauge(out, "cluster_writable", "1 if new data can be stored.", status.writable);
    single_gauge(out, "catalog_online", "1 if the catalog can be changed: etcd is in reach.",
                 status.catalog_online);
    single_gauge(out, "catalog_revision", "Of this node's catalog.", (double)catalog->revision);
    add_tolerance(out, admin_true_tolerance(status.tolerance, &report), catalog_has_racks(catalog));
    add_nodes(out, catalog, &status);
    metrics_add_devices(out, admin, catalog, &status, with_names);
    add_repair(out, &report);
    add_own_repair(out, jobs_repair_counts(admin->jobs));
    add_consolidation(out, admin->jobs, catalog);
    metrics_add_replication(out, admin, catalog);
    single_gauge(out, "buckets", "How many there are.", (double)catalog->buckets.count);
    if (with_names)
        metrics_add_buckets(out, admin->usage_cache, session, status.readable);
}

static bool bears_token(const struct admin *admin, const struct http_request *http)
{
    struct slice scheme, token;

    slice_cut(http_header(http, "authorization"), ' ', &scheme, &token);
    return admin->metrics_token && slice_is_nocase(scheme, "bearer") &&
           secrets_equal(slice_trim(token), slice_from(admin->metrics_token));
}

void metrics_serve(struct admin *admin, const struct s3_admin_request *request)
{
    struct exposition out = {.arena = &request->http->arena};
    bool with_names = request->principal.admin || bears_token(admin, request->http);

    if (admin->metrics_token && !with_names) {
        http_reply_header(request->http, "WWW-Authenticate", SLICE("Bearer"));
        http_reply_text(
            request->http, 401, "text/plain",
            SLICE("send the server's metrics-token as a bearer token, or sign with an admin key\n"));
        return;
    }
    add_all(&out, admin, request->session, with_names);
    http_reply_header(request->http, "Content-Type", SLICE("text/plain; version=0.0.4; charset=utf-8"));
    http_reply_memory(request->http, 200, buffer_slice(&out.text), free, out.text.data);
}
