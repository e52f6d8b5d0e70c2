/* absences.c - decides which members are lost, and passes the whole cluster's news on to this node's parts.
 * Each node decides alone: if two disagree for a while, some shards are rebuilt a little early or late. */
#include <stdlib.h>

#include "server/repair/state.h"
#include "tarn/base/log.h"
#include "tarn/base/text.h"
#include "tarn/blob_refs.h"
#include "tarn/members.h"

#define WATCH_MS 250
#define GATHER_MS SECOND_MS
/* A request to rebuild covers the failures that came before it. News of one takes up to three heartbeats, and
 * of a frozen node a heartbeat's timeout as well. */
#define NEWS_TRAVEL_MS 1500
#define FROZEN_NEWS_TRAVEL_MS (5 * SECOND_MS)
#define RATE_SMOOTHING 8

#define LOST_FORMAT "TLOS"
enum {
    LOST_ID = 1
};

struct watcher {
    struct repair_state *repair;
    struct ticker *roll_caller, *gatherer;
    uint64_t activity;
    bool seemed_frozen[NODES_MAX]; /* when a rebuild was last asked for; by index in the catalog */

    /* The gatherer's. */
    uint64_t done_bytes, exposed_completions;
    int64_t measured_ms;
    struct repair_request unheard; /* a survey that some node may not know of; ticket 0: none */
};

/* ---- Who is lost ---- */

struct census {
    struct watcher *watcher;
    const struct catalog *catalog;
    const struct cluster_status *status;
    int64_t now_ms;
    VECTOR(struct absence) absences;
};

/* These two run with the board's lock held. */
static void note_absent(struct census *call, const char *kind, uint32_t id, uint32_t node)
{
    struct repair_state *repair = call->watcher->repair;
    size_t index = (size_t)(catalog_node(call->catalog, node) - call->catalog->nodes.items);
    int64_t patience_ms = call->status->nodes[index].online ? repair->options.rebuild_after_ms
                                                            : repair->options.rebuild_node_after_ms;
    bool asked = repair->rebuild_pending || (call->watcher->seemed_frozen[index] &&
                                             call->now_ms < repair->rebuild_asked_ms + FROZEN_NEWS_TRAVEL_MS);
    struct absence absence = {.id = id, .since_ms = call->now_ms};

    for (size_t i = 0; i < repair->absences.count; i++)
        if (repair->absences.items[i].id == id)
            absence = repair->absences.items[i];
    bool overdue = call->now_ms - absence.since_ms >= patience_ms;
    absence.may_be_restarting = !overdue && !call->status->nodes[index].online;
    if (!absence.lost && (asked || overdue)) {
        absence.lost = repair->absences_unsaved = true;
        log_warning("%s %u counts as lost, and what it held is rebuilt: it was offline %s%s", kind, id,
                    asked ? "when a repair was asked for" : "for ",
                    asked ? "" : text_duration(patience_ms).text);
    }
    *VECTOR_PUSH(&call->absences) = absence;
}

static void close_request(struct census *call)
{
    struct repair_state *repair = call->watcher->repair;
    struct peers *peers = cluster_peers(repair->cluster);

    repair->rebuild_pending = false;
    for (size_t i = 0; i < call->catalog->nodes.count; i++) {
        uint32_t node = call->catalog->nodes.items[i].id;

        call->watcher->seemed_frozen[i] = node != peers_self(peers) && !peers_responsive(peers, node);
    }
}

static void take_census(struct watcher *watcher, const struct catalog *catalog,
                        const struct cluster_status *status)
{
    struct repair_state *repair = watcher->repair;
    struct census call = {watcher, catalog, status, .now_ms = clock_monotonic_ms()};
    LOCK_SCOPE(&repair->lock);

    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (!status->nodes[i].online)
            note_absent(&call, "node", status->nodes[i].id, status->nodes[i].id);
    for (size_t i = 0; i < catalog->drives.count; i++)
        if (!status->drives[i].online)
            note_absent(&call, "drive", status->drives[i].id, status->drives[i].node);
    for (size_t i = 0; i < catalog->stores.count; i++)
        if (!status->stores[i].online)
            note_absent(&call, "store", status->stores[i].id, status->stores[i].node);
    if (repair->rebuild_pending && call.now_ms >= repair->rebuild_asked_ms + NEWS_TRAVEL_MS)
        close_request(&call);
    repair->absences_unsaved |= call.absences.count < repair->absences.count;
    free(repair->absences.items);
    repair->absences.items = call.absences.items;
    repair->absences.count = call.absences.count;
    repair->absences.capacity = call.absences.capacity;
}

/* False if there is nothing new to save. */
static bool encode_lost(struct repair_state *repair, struct buffer *out)
{
    LOCK_SCOPE(&repair->lock);
    bool unsaved = repair->absences_unsaved;

    repair->absences_unsaved = false;
    for (size_t i = 0; unsaved && i < repair->absences.count; i++)
        if (repair->absences.items[i].lost)
            field_put_uint(out, LOST_ID, repair->absences.items[i].id);
    return unsaved;
}

static void restore_lost(void *context, struct slice message)
{
    struct repair_state *repair = context;
    struct field_reader in = field_read(message);
    LOCK_SCOPE(&repair->lock);

    while (field_next(&in))
        if (in.number == LOST_ID)
            *VECTOR_PUSH(&repair->absences) =
                (struct absence){.id = field_u32(&in), .since_ms = clock_monotonic_ms(), .lost = true};
}

static void notice_clients(struct watcher *watcher)
{
    struct repair_state *repair = watcher->repair;
    uint64_t activity = objects_activity(repair->objects);
    LOCK_SCOPE(&repair->lock);

    if (activity != watcher->activity)
        repair->clients_seen_ms = clock_monotonic_ms();
    watcher->activity = activity;
}

static int64_t roll_call_tick(struct ticker *ticker, void *argument)
{
    struct watcher *watcher = argument;
    struct repair_state *repair = watcher->repair;
    const struct catalog *catalog = cluster_catalog(repair->cluster);
    SCOPED(arena) arena = {0};
    struct cluster_status status;

    (void)ticker;
    cluster_status(repair->cluster, catalog, &arena, &status);
    take_census(watcher, catalog, &status);
    catalog_drop(catalog);
    notice_clients(watcher);
    return WATCH_MS;
}

/* ---- The cluster's news ---- */

/* Returns whether this node is writing shards. */
static bool measure_rate(struct watcher *watcher)
{
    struct repair_state *repair = watcher->repair;
    int64_t now_ms = clock_monotonic_ms();
    LOCK_SCOPE(&repair->lock);
    uint64_t *rate = &repair->counts.of[RECENT_BYTES_PER_SECOND];
    uint64_t latest = (repair->counts.of[DONE_BYTES] - watcher->done_bytes) * 1000 /
                      (uint64_t)MAX(now_ms - watcher->measured_ms, 1);
    bool has_work = repair->repairing && repair->findings.counts.of[LEFT_BYTES] > 0;

    *rate = !has_work ? 0 : *rate == 0 ? latest : (*rate * (RATE_SMOOTHING - 1) + latest) / RATE_SMOOTHING;
    watcher->done_bytes = repair->counts.of[DONE_BYTES];
    watcher->measured_ms = now_ms;
    return has_work;
}

static bool has_lost_drive_in_use(const struct topology_snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->catalog->drives.count; i++)
        if (snapshot->drives[i].lost && !snapshot->status.drives[i].vacated)
            return true;
    return false;
}

static void replace_lost_stores(struct repair_state *repair, const struct topology_snapshot *snapshot)
{
    SCOPED(arena) arena = {0};
    VECTOR(uint32_t) lost = {0};
    struct error failure = {0};

    for (size_t i = 0; snapshot->absent_store && i < snapshot->catalog->stores.count; i++) {
        struct absence absence = repair_absence(repair, snapshot->catalog->stores.items[i].id);

        /* With two nodes, every replica would end up on the other. */
        if (absence.lost && absence.may_be_restarting && snapshot->catalog->nodes.count == 2)
            diagnosis_explain_restart(&failure);
        else if (absence.lost)
            *ARENA_PUSH(&arena, &lost) = absence.id;
    }
    if (lost.count > 0 && cluster_replace_stores(repair->cluster, lost.items, lost.count, &failure) == 0)
        failure = (struct error){0};

    LOCK_SCOPE(&repair->lock);
    repair->store_failure = failure;
}

static bool all_nodes_online(const struct topology_snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->catalog->nodes.count; i++)
        if (!snapshot->status.nodes[i].online)
            return false;
    return true;
}

/* The object's record is mostly in another node's share, which would not be surveyed again for long. */
static void survey_after_completions(struct watcher *watcher, struct topology_snapshot *snapshot)
{
    uint64_t completions = objects_exposed_completions(watcher->repair->objects);
    struct repair_report report;

    if (!snapshot->has_leaving)
        return;
    if (completions != watcher->exposed_completions)
        watcher->unheard = reports_request(watcher->repair, REQUEST_SURVEY);
    watcher->exposed_completions = completions;
    if (watcher->unheard.ticket == 0)
        return;
    reports_gather(watcher->repair, snapshot->catalog, watcher->unheard, false, &snapshot->arena, &report);
    if (report.silent_nodes == 0 && all_nodes_online(snapshot))
        watcher->unheard.ticket = 0;
}

/* Asking the nodes also tells repair whether any of them has clients. */
static int64_t gather_tick(struct ticker *ticker, void *argument)
{
    struct watcher *watcher = argument;
    struct repair_state *repair = watcher->repair;
    SCOPED(topology_snapshot) snapshot;
    SCOPED(buffer) lost = {0};
    struct repair_report report;

    (void)ticker;
    if (encode_lost(repair, &lost))
        repair_save(repair, LOST_FORMAT, buffer_slice(&lost));
    topology_snapshot_init(&snapshot, repair);
    if (measure_rate(watcher) || has_lost_drive_in_use(&snapshot))
        reports_gather(repair, snapshot.catalog, (struct repair_request){0}, false, &snapshot.arena, &report);
    replace_lost_stores(repair, &snapshot);
    survey_after_completions(watcher, &snapshot);
    return GATHER_MS;
}

int watcher_start(struct repair_state *repair, struct watcher **out, struct error *err)
{
    struct watcher *watcher = NEW(struct watcher);

    watcher->repair = repair;
    /* The last run may have died owing a survey, and too briefly for the others to notice. */
    watcher->exposed_completions = UINT64_MAX;
    *out = watcher;
    repair_load(repair, LOST_FORMAT, restore_lost, repair);
    if (ticker_start("roll-call", roll_call_tick, watcher, &watcher->roll_caller, err) < 0)
        return err->code;
    return ticker_start("repair-news", gather_tick, watcher, &watcher->gatherer, err);
}

void watcher_stop(struct watcher *watcher)
{
    if (!watcher)
        return;
    ticker_stop(watcher->roll_caller);
    ticker_stop(watcher->gatherer);
    free(watcher);
}
