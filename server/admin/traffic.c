/* traffic.c - every node's request counters, for the status page's plots. */
#include "tarn/traffic.h"
#include "server/admin/call.h"
#include "server/admin/metrics.h"
#include "tarn/base/clock.h"

#define METHOD_TRAFFIC (PEER_METHODS_END - 1)
#define PATIENCE_MS 500

enum {
    RECEIVED_BYTES = 1,
    SENT_BYTES = 2,
    REQUESTS = 3,
    SERVER_ERRORS = 4,
    LATENCY_STEP = 5 /* repeated */
};

static int serve_traffic(void *context, const struct peer_request *request, struct peer_reply *reply,
                         struct error *err)
{
    const struct admin *admin = context;
    SCOPED(arena) arena = {0};
    struct traffic_totals totals;
    struct operation_traffic all = {0};

    (void)request;
    (void)err;
    traffic_read(admin->traffic, &arena, &totals);
    for (size_t i = 0; i < totals.operations.count; i++) {
        all.requests += totals.operations.items[i].requests;
        all.server_errors += totals.operations.items[i].server_errors;
        for (size_t step = 0; step < LATENCY_STEPS; step++)
            all.latencies.of[step] += totals.operations.items[i].latencies.of[step];
    }
    field_put_uint(&reply->head, RECEIVED_BYTES, totals.received_bytes);
    field_put_uint(&reply->head, SENT_BYTES, totals.sent_bytes);
    field_put_uint(&reply->head, REQUESTS, all.requests);
    field_put_uint(&reply->head, SERVER_ERRORS, all.server_errors);
    for (size_t step = 0; step < LATENCY_STEPS; step++)
        field_put_uint(&reply->head, LATENCY_STEP, all.latencies.of[step]);
    return 0;
}

static json_t *node_json(const struct peer_result *result)
{
    static const char *const names[] = {NULL, "received_bytes", "sent_bytes", "requests", "server_errors"};
    json_t *latencies = json_array();
    json_t *node = json_pack("{sI so}", "id", (json_int_t)result->node, "latencies", latencies);

    for (struct field_reader in = field_read(result->head); field_next(&in);)
        if (in.number == LATENCY_STEP)
            json_array_append_new(latencies, json_count(field_u64(&in)));
        else if (in.number >= RECEIVED_BYTES && in.number < COUNT_OF(names))
            json_object_set_new(node, names[in.number], json_count(field_u64(&in)));
    return node;
}

/* A node that does not answer in time is left out. */
int admin_traffic(struct admin_call *call, struct error *err)
{
    const struct catalog *catalog = call->session->catalog;
    struct peers *peers = cluster_peers(call->admin->cluster);
    struct fanout *fanout = fanout_new(peers);
    struct peer_call ask = {.method = METHOD_TRAFFIC,
                            .revision = catalog->revision,
                            .deadline_ms = clock_monotonic_ms() + PATIENCE_MS};
    json_t *nodes = json_array(), *bounds = json_array();

    (void)err;
    for (size_t i = 0; i < catalog->nodes.count; i++) {
        ask.node = catalog->nodes.items[i].id;
        if (peers_responsive(peers, ask.node))
            fanout_start(fanout, &ask);
    }
    for (const struct peer_result *result; (result = fanout_wait(fanout, ask.deadline_ms));)
        if (result->error.code == 0)
            json_array_append_new(nodes, node_json(result));
    fanout_free(fanout, STRAGGLERS_CANCEL);

    for (size_t step = 0; step < LATENCY_STEPS - 1; step++)
        json_array_append_new(bounds, json_integer(latency_bounds_us[step]));
    json_object_set_new(call->reply, "latency_bounds_us", bounds);
    json_object_set_new(call->reply, "nodes", nodes);
    return 0;
}

void admin_init(struct admin *admin)
{
    admin->traffic = traffic_new();
    admin->usage_cache = usage_cache_new();
    peers_handle(cluster_peers(admin->cluster), METHOD_TRAFFIC, serve_traffic, admin);
}

void admin_release(struct admin *admin)
{
    traffic_free(admin->traffic);
    usage_cache_free(admin->usage_cache);
}
