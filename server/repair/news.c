/* news.c - passes the whole cluster's news on to this node's parts, and replaces lost stores. It may wait for
 * nodes and stores, which absences.c must not. */
#include "server/repair/repair.h"
#include "server/repair/report.h"
#include "server/topology/plan.h"
#include "tarn/blob_refs.h"
#include "tarn/members.h"

#define GATHER_MS SECOND_MS
#define RATE_SMOOTHING 8

struct news {
    struct repair_state *repair;
    uint64_t done_bytes, exposed_completions;
    int64_t measured_ms;
    struct repair_request unheard; /* a survey that some node may not know of; ticket 0: none */
};

/* Returns whether this node is writing shards. */
static bool measure_rate(struct news *news)
{
    struct repair_state *repair = news->repair;
    int64_t now_ms = clock_monotonic_ms();
    LOCK_SCOPE(&repair->lock);
    uint64_t *rate = &repair->counts.of[RECENT_BYTES_PER_SECOND];
    uint64_t latest = (repair->counts.of[DONE_BYTES] - news->done_bytes) * 1000 /
                      (uint64_t)MAX(now_ms - news->measured_ms, 1);
    bool has_work = repair->repairing && repair->findings.counts.of[LEFT_BYTES] > 0;

    *rate = !has_work ? 0 : *rate == 0 ? latest : (*rate * (RATE_SMOOTHING - 1) + latest) / RATE_SMOOTHING;
    news->done_bytes = repair->counts.of[DONE_BYTES];
    news->measured_ms = now_ms;
    return has_work;
}

static bool has_lost_drive_in_use(const struct topology_snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->catalog->drives.count; i++)
        if (snapshot->drives[i].lost && !snapshot->status.drives[i].vacated)
            return true;
    return false;
}

/* With two nodes, every replica would end up on the other; with three racks, a majority in one. */
static bool needs_absent_nodes(const struct topology_snapshot *snapshot)
{
    SCOPED(member_set) online = {0};

    for (size_t i = 0; i < snapshot->catalog->stores.count; i++)
        if (snapshot->status.stores[i].online)
            member_set_add(&online, snapshot->status.stores[i].id);
    return snapshot->catalog->nodes.count == 2 || plan_would_crowd_racks(snapshot->catalog, &online);
}

static void replace_lost_stores(struct repair_state *repair, const struct topology_snapshot *snapshot)
{
    SCOPED(arena) arena = {0};
    VECTOR(uint32_t) lost = {0};
    struct error failure = {0};

    for (size_t i = 0; snapshot->absent_store && i < snapshot->catalog->stores.count; i++) {
        struct absence absence = repair_absence(repair, snapshot->catalog->stores.items[i].id);

        if (absence.lost && absence.may_be_restarting && needs_absent_nodes(snapshot))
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
static void survey_after_completions(struct news *news, struct topology_snapshot *snapshot)
{
    uint64_t completions = objects_exposed_completions(news->repair->objects);
    struct repair_report report;

    if (!snapshot->has_leaving)
        return;
    if (completions != news->exposed_completions)
        news->unheard = reports_request(news->repair, REQUEST_SURVEY);
    news->exposed_completions = completions;
    if (news->unheard.ticket == 0)
        return;
    reports_gather(news->repair, snapshot->catalog, news->unheard, false, &snapshot->arena, &report);
    if (report.silent_nodes == 0 && all_nodes_online(snapshot))
        news->unheard.ticket = 0;
}

/* Asking the nodes also tells repair whether any of them has clients. */
static int64_t news_step(void *argument)
{
    struct news *news = argument;
    struct repair_state *repair = news->repair;
    SCOPED(topology_snapshot) snapshot;
    struct repair_report report;

    repair_save_lost_members(repair);
    topology_snapshot_init(&snapshot, repair);
    if (measure_rate(news) || has_lost_drive_in_use(&snapshot))
        reports_gather(repair, snapshot.catalog, (struct repair_request){0}, false, &snapshot.arena, &report);
    replace_lost_stores(repair, &snapshot);
    survey_after_completions(news, &snapshot);
    return GATHER_MS;
}

void repair_add_news(struct repair_state *repair)
{
    static const struct job_type type = {.name = "repair-news", .step = news_step};
    struct news *news = NEW(struct news);

    news->repair = repair;
    /* The last run may have died owing a survey, and too briefly for the others to notice. */
    news->exposed_completions = UINT64_MAX;
    scheduler_add(repair->scheduler, &type, news);
}
