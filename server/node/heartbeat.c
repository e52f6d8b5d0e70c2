/* heartbeat.c - asks every node how its drives and stores are, each on its own schedule.
 *
 * Only an answer counts as a sign of life, since it proves the direction that writes need. A node that asks
 * while it counts as offline is asked back at once. */
#include <stdlib.h>

#include "server/node/attached.h"
#include "server/node/fetch.h"
#include "server/node/heartbeat.h"
#include "server/node/state.h"
#include "tarn/base/log.h"
#include "tarn/drive.h"
#include "tarn/witness.h"

#define BEAT_INTERVAL_MS 500
#define BEAT_TIMEOUT_MS (3 * SECOND_MS)
#define LISTEN_SLICE_MS 25
#define FIRST_ROUND_WAIT_MS (2 * SECOND_MS)

enum {
    BEAT_REVISION = 1,
    BEAT_WALL_CLOCK = 2,
    BEAT_REPORT = 3,
    BEAT_MARKS = 4, /* in the request too */
};

struct beat {
    uint32_t node;
    bool in_flight;
    int64_t due_ms;
};

struct heartbeats {
    /* Under the health mutex. */
    struct ticker *ticker;
    struct buffer own_report;
    bool ask_offline_now;
    struct condition answered;

    /* The ticker's. */
    struct fanout *fanout;
    VECTOR(struct beat) beats;
    int64_t own_due_ms;
};

/* ---- This node's report ---- */

static void report_stores(struct cluster *cluster, struct buffer *report)
{
    LOCK_SCOPE(&cluster->mutex);
    for (size_t i = 0; i < cluster->local_store_count; i++) {
        const struct local_store *local = &cluster->local_stores[i];

        if (local->health.forgotten || (local_store_is_online(local) && local->installed > 0))
            report_add_store(report, &(struct device_health){.id = local->id,
                                                             .forgotten = local->health.forgotten,
                                                             .full = local->health.nearly_full,
                                                             .total_bytes = local->health.total_bytes,
                                                             .free_bytes = local->health.free_bytes});
    }
}

static void report_drives(struct cluster *cluster, struct buffer *report)
{
    struct local_drive local;
    struct drive_latencies typical;

    mutex_lock(&cluster->health_mutex);
    bool has_peers = health_typical_latencies(&cluster->health, &typical);
    mutex_unlock(&cluster->health_mutex);
    for (size_t i = 0; cluster_local_drive(cluster, i, &local); i++) {
        struct drive_health health;

        drive_compare(local.drive, has_peers ? &typical : NULL);
        drive_check(local.drive, &health);
        if (health.online)
            report_add_drive(report, &(struct device_health){.id = local.id,
                                                             .full = health.full,
                                                             .slow = health.failing || health.slow,
                                                             .latencies = health.latencies,
                                                             .total_bytes = health.total_bytes,
                                                             .free_bytes = health.free_bytes,
                                                             .latency_us = health.latency_us});
    }
}

static void renew_own_report(struct cluster *cluster)
{
    struct buffer report = {0};
    struct error err;

    report_drives(cluster, &report);
    report_stores(cluster, &report);
    LOCK_SCOPE(&cluster->health_mutex);
    if (health_take_report(&cluster->health, cluster->self, buffer_slice(&report), clock_monotonic_ms(),
                           &err) < 0)
        log_error("%s", err.message);
    buffer_release(&cluster->heartbeats->own_report);
    cluster->heartbeats->own_report = report;
}

static void hear_marks(struct cluster *cluster, struct slice message)
{
    struct field_reader in = field_read(message);

    while (field_next(&in))
        if (in.number == BEAT_MARKS)
            witness_hear(cluster->registers, field_bytes(&in));
}

static int serve_beat(void *context, const struct peer_request *request, struct peer_reply *reply,
                      struct error *err)
{
    struct cluster *cluster = context;
    struct heartbeats *heartbeats = cluster->heartbeats;

    (void)err;
    hear_marks(cluster, request->head);
    size_t nested = field_begin_nested(&reply->head, BEAT_MARKS);
    witness_reply(cluster->registers, request->from_node, &reply->head);
    field_end_nested(&reply->head, nested);
    field_put_uint(&reply->head, BEAT_REVISION, cluster->revision);
    field_put_uint(&reply->head, BEAT_WALL_CLOCK, (uint64_t)clock_wall_ms());
    LOCK_SCOPE(&cluster->health_mutex);
    field_put_bytes(&reply->head, BEAT_REPORT, buffer_slice(&heartbeats->own_report));
    const struct node_health *caller = health_node(&cluster->health, request->from_node);
    if (caller && !caller->online && heartbeats->ticker) {
        heartbeats->ask_offline_now = true;
        ticker_wake(heartbeats->ticker);
    }
    return 0;
}

/* ---- The others' ---- */

static int take_report(struct cluster *cluster, struct node_health *node, const struct peer_result *result,
                       struct error *err)
{
    struct field_reader in = field_read(result->head);
    int64_t answered_at_ms = clock_wall_ms() - result->elapsed_us / 2000;
    struct slice report = {0};

    while (field_next(&in)) {
        if (in.number == BEAT_REVISION)
            node->revision = field_u64(&in);
        else if (in.number == BEAT_WALL_CLOCK)
            node->clock_offset_ms = (int64_t)field_at_most(&in, INT64_MAX / 2) - answered_at_ms;
        else if (in.number == BEAT_REPORT)
            report = field_bytes(&in);
    }
    if (field_finish(&in, "a heartbeat", err) < 0)
        return err->code;
    node->clock_base_ms = answered_at_ms + node->clock_offset_ms - clock_monotonic_ms();
    return health_take_report(&cluster->health, node->id, report, clock_monotonic_ms(), err);
}

/* Returns the node's revision, or 0 if it is offline. */
static uint64_t take_answer(struct cluster *cluster, const struct peer_result *result)
{
    HELD_CATALOG catalog = cluster_catalog(cluster);
    const struct node_entry *entry = catalog_node(catalog, result->node);
    struct error err = result->error;

    LOCK_SCOPE(&cluster->health_mutex);
    struct node_health *node = health_node(&cluster->health, result->node);
    if (!node || !entry)
        return 0;
    bool was_online = node->online;
    if (err.code < 0 || take_report(cluster, node, result, &err) < 0)
        health_lose_node(&cluster->health, node->id, clock_monotonic_ms());
    if (node->online && !was_online)
        log_info("node '%.*s' is online", SLICE_ARGS(entry->name));
    if (!node->online && was_online)
        log_warning("node '%.*s' is offline: %s", SLICE_ARGS(entry->name), err.message);
    else if (!node->online && !result->refused && !node->trouble_logged)
        log_warning("cannot reach node '%.*s': %s", SLICE_ARGS(entry->name), err.message);
    node->trouble_logged = !node->online && !result->refused;
    condition_broadcast(&cluster->heartbeats->answered);
    return node->online ? node->revision : 0;
}

static void start_beat(struct cluster *cluster, uint32_t node, size_t tag)
{
    SCOPED(buffer) request = {0};
    size_t nested = field_begin_nested(&request, BEAT_MARKS);

    witness_testify(cluster->registers, node, &request);
    field_end_nested(&request, nested);
    fanout_start(cluster->heartbeats->fanout,
                 &(struct peer_call){.node = node,
                                     .method = CLUSTER_HEARTBEAT,
                                     .revision = cluster->revision,
                                     .deadline_ms = clock_monotonic_ms() + BEAT_TIMEOUT_MS,
                                     .head = buffer_slice(&request),
                                     .tag = tag});
}

static void take_result(struct cluster *cluster, const struct peer_result *result)
{
    struct heartbeats *heartbeats = cluster->heartbeats;

    heartbeats->beats.items[result->tag].in_flight = false;
    if (result->answered && result->error.code == ERR_BUSY)
        return; /* alive, with no news */
    if (result->error.code == 0)
        hear_marks(cluster, result->head);
    fetch_soon(cluster, result->node, take_answer(cluster, result));
}

static struct beat *beat_of(struct heartbeats *heartbeats, uint32_t node)
{
    for (size_t i = 0; i < heartbeats->beats.count; i++)
        if (heartbeats->beats.items[i].node == node)
            return &heartbeats->beats.items[i];
    struct beat *beat = VECTOR_PUSH(&heartbeats->beats);
    beat->node = node;
    return beat;
}

static void hasten_offline_nodes(struct cluster *cluster)
{
    struct heartbeats *heartbeats = cluster->heartbeats;

    LOCK_SCOPE(&cluster->health_mutex);
    for (size_t i = 0; heartbeats->ask_offline_now && i < cluster->health.node_count; i++)
        if (!cluster->health.nodes[i].online)
            beat_of(heartbeats, cluster->health.nodes[i].id)->due_ms = 0;
    heartbeats->ask_offline_now = false;
}

/* Returns when the next is due. */
static int64_t start_due_beats(struct cluster *cluster, int64_t now_ms)
{
    struct heartbeats *heartbeats = cluster->heartbeats;
    HELD_CATALOG catalog = cluster_catalog(cluster);
    int64_t next_ms = heartbeats->own_due_ms;

    for (size_t i = 0; i < catalog->nodes.count; i++) {
        if (catalog->nodes.items[i].id == cluster->self)
            continue;
        struct beat *beat = beat_of(heartbeats, catalog->nodes.items[i].id);
        if (!beat->in_flight && beat->due_ms <= now_ms) {
            beat->in_flight = true;
            beat->due_ms = heartbeats->own_due_ms;
            start_beat(cluster, beat->node, (size_t)(beat - heartbeats->beats.items));
        }
        next_ms = MIN(next_ms, beat->due_ms);
    }
    return next_ms;
}

static int64_t beat_once(struct ticker *ticker, void *argument)
{
    struct cluster *cluster = argument;
    struct heartbeats *heartbeats = cluster->heartbeats;
    int64_t now_ms = clock_monotonic_ms();

    (void)ticker;
    if (now_ms >= heartbeats->own_due_ms) {
        renew_own_report(cluster);
        heartbeats->own_due_ms = now_ms + BEAT_INTERVAL_MS;
    }
    hasten_offline_nodes(cluster);
    int64_t next_ms = start_due_beats(cluster, now_ms);
    for (const struct peer_result *result;
         (result = fanout_wait(heartbeats->fanout, now_ms + LISTEN_SLICE_MS));)
        take_result(cluster, result);
    int64_t pause_ms = next_ms - clock_monotonic_ms();
    return fanout_pending(heartbeats->fanout) > 0 ? 0 : MAX(pause_ms, 0);
}

/* ---- Starting and stopping ---- */

void heartbeats_prepare(struct cluster *cluster)
{
    cluster->heartbeats = NEW(struct heartbeats);
    cluster->heartbeats->fanout = fanout_new(cluster->peers);
    peers_handle(cluster->peers, CLUSTER_HEARTBEAT, serve_beat, cluster);
    renew_own_report(cluster);
}

static bool all_online(const struct health *health)
{
    for (size_t i = 0; i < health->node_count; i++)
        if (!health->nodes[i].online)
            return false;
    return true;
}

int heartbeats_start(struct cluster *cluster, struct error *err)
{
    struct heartbeats *heartbeats = cluster->heartbeats;
    int64_t deadline_ms = clock_monotonic_ms() + FIRST_ROUND_WAIT_MS;

    LOCK_SCOPE(&cluster->health_mutex);
    if (ticker_start("heartbeat", beat_once, cluster, &heartbeats->ticker, err) < 0)
        return err->code;
    while (!all_online(&cluster->health) &&
           condition_wait_until(&heartbeats->answered, &cluster->health_mutex, deadline_ms))
        ;
    witness_end_wait(cluster->registers);
    return 0;
}

void heartbeats_stop(struct cluster *cluster)
{
    struct heartbeats *heartbeats = cluster->heartbeats;

    if (!heartbeats)
        return;
    mutex_lock(&cluster->health_mutex);
    struct ticker *ticker = heartbeats->ticker;
    heartbeats->ticker = NULL;
    mutex_unlock(&cluster->health_mutex);
    ticker_stop(ticker);
    fanout_free(heartbeats->fanout, STRAGGLERS_CANCEL);
    heartbeats->fanout = NULL;
}

void heartbeats_free(struct cluster *cluster)
{
    if (!cluster->heartbeats)
        return;
    buffer_release(&cluster->heartbeats->own_report);
    free(cluster->heartbeats->beats.items);
    free(cluster->heartbeats);
}
