/* absences.c - decides which members are lost. Each node decides alone: if two disagree for a while, some
 * shards are rebuilt a little early or late. */
#include <stdlib.h>

#include "server/repair/repair.h"
#include "tarn/base/log.h"
#include "tarn/base/text.h"

#define WATCH_MS 250
/* A request to rebuild covers the failures that came before it. News of one takes up to three heartbeats, and
 * of a frozen node a heartbeat's timeout as well. */
#define NEWS_TRAVEL_MS 1500
#define FROZEN_NEWS_TRAVEL_MS (5 * SECOND_MS)

static const struct field lost_members_fields[] = {REPEATED(1, lost_members, ids)};
SCHEMA(lost_members_schema, lost_members, lost_members_fields, "the list of lost members", .format = "TLOS");

struct watcher {
    struct repair_state *repair;
    bool seemed_frozen[NODES_MAX]; /* when a rebuild was last asked for; by index in the catalog */
};

struct census {
    struct watcher *watcher;
    const struct catalog *catalog;
    const struct cluster_status *status;
    int64_t now_ms;
    VECTOR(struct absence) absences;
};

/* These two run with the repair state's lock held. */
static void note_absent(struct census *census, const char *kind, uint32_t id, uint32_t node)
{
    struct repair_state *repair = census->watcher->repair;
    size_t index = (size_t)(catalog_node(census->catalog, node) - census->catalog->nodes.items);
    int64_t patience_ms = census->status->nodes[index].online ? repair->options.rebuild_after_ms
                                                              : repair->options.rebuild_node_after_ms;
    bool asked =
        repair->rebuild_pending || (census->watcher->seemed_frozen[index] &&
                                    census->now_ms < repair->rebuild_asked_ms + FROZEN_NEWS_TRAVEL_MS);
    struct absence absence = {.id = id, .since_ms = census->now_ms};

    for (size_t i = 0; i < repair->absences.count; i++)
        if (repair->absences.items[i].id == id)
            absence = repair->absences.items[i];
    bool overdue = census->now_ms - absence.since_ms >= patience_ms;
    absence.may_be_restarting = !overdue && !census->status->nodes[index].online;
    if (!absence.lost && (asked || overdue)) {
        absence.lost = repair->absences_unsaved = true;
        log_warning("%s %u counts as lost, and what it held is rebuilt: it was offline %s%s", kind, id,
                    asked ? "when a repair was asked for" : "for ",
                    asked ? "" : text_duration(patience_ms).text);
    }
    *VECTOR_PUSH(&census->absences) = absence;
}

static void close_request(struct census *census)
{
    struct repair_state *repair = census->watcher->repair;
    struct peers *peers = cluster_peers(repair->cluster);

    repair->rebuild_pending = false;
    for (size_t i = 0; i < census->catalog->nodes.count; i++) {
        uint32_t node = census->catalog->nodes.items[i].id;

        census->watcher->seemed_frozen[i] = node != peers_self(peers) && !peers_responsive(peers, node);
    }
}

static void take_census(struct watcher *watcher, const struct catalog *catalog,
                        const struct cluster_status *status)
{
    struct repair_state *repair = watcher->repair;
    struct census census = {watcher, catalog, status, .now_ms = clock_monotonic_ms()};
    LOCK_SCOPE(&repair->lock);

    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (!status->nodes[i].online)
            note_absent(&census, "node", status->nodes[i].id, status->nodes[i].id);
    for (size_t i = 0; i < catalog->drives.count; i++)
        if (!status->drives[i].online)
            note_absent(&census, "drive", status->drives[i].id, status->drives[i].node);
    for (size_t i = 0; i < catalog->stores.count; i++)
        if (!status->stores[i].online)
            note_absent(&census, "store", status->stores[i].id, status->stores[i].node);
    if (repair->rebuild_pending && census.now_ms >= repair->rebuild_asked_ms + NEWS_TRAVEL_MS)
        close_request(&census);
    repair->absences_unsaved |= census.absences.count < repair->absences.count;
    free(repair->absences.items);
    repair->absences.items = census.absences.items;
    repair->absences.count = census.absences.count;
    repair->absences.capacity = census.absences.capacity;
}

static int64_t watch_step(void *job)
{
    struct watcher *watcher = job;
    const struct catalog *catalog = cluster_catalog(watcher->repair->cluster);
    SCOPED(arena) arena = {0};
    struct cluster_status status;

    cluster_status(watcher->repair->cluster, catalog, &arena, &status);
    take_census(watcher, catalog, &status);
    catalog_drop(catalog);
    return WATCH_MS;
}

void repair_save_lost_members(struct repair_state *repair)
{
    SCOPED(arena) arena = {0};
    struct lost_members lost = {0};

    mutex_lock(&repair->lock);
    bool unsaved = repair->absences_unsaved;
    repair->absences_unsaved = false;
    for (size_t i = 0; unsaved && i < repair->absences.count; i++)
        if (repair->absences.items[i].lost)
            *ARENA_PUSH(&arena, &lost.ids) = repair->absences.items[i].id;
    mutex_unlock(&repair->lock);
    if (unsaved)
        job_state_save(repair->cluster, &lost_members_schema, &lost);
}

static void restore_lost(void *context, const void *value)
{
    struct repair_state *repair = context;
    const struct lost_members *lost = value;
    LOCK_SCOPE(&repair->lock);

    for (size_t i = 0; i < lost->ids.count; i++)
        *VECTOR_PUSH(&repair->absences) =
            (struct absence){.id = lost->ids.items[i], .since_ms = clock_monotonic_ms(), .lost = true};
}

static void load_lost(void *job)
{
    struct repair_state *repair = ((struct watcher *)job)->repair;

    job_state_load(repair->cluster, &lost_members_schema, restore_lost, repair);
}

void repair_add_absences(struct repair_state *repair)
{
    static const struct job_type type = {.name = "repair-absences", .prepare = load_lost, .step = watch_step};
    struct watcher *watcher = NEW(struct watcher);

    watcher->repair = repair;
    scheduler_add(repair->scheduler, &type, watcher);
}
