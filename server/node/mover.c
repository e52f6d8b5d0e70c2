/* mover.c - brings the partition map to where the plan wants it. The first node that is online does this.
 *
 * A move is three changes of the catalog, each made only if the move id is still the same, so any node can go
 * on with it, and two at once do no harm:
 * 1. Start: the old and the new sets are published together. Joiners purge.
 * 2. Fence: the map's floor passes every vote from before the move. Then every key is carried over.
 * 3. Finish, once every joiner has seen the move. Until then it can be called off for any partition. */
#include <stdlib.h>
#include <string.h>

#include "server/node/change.h"
#include "server/node/mover.h"
#include "server/node/state.h"
#include "server/node/view.h"
#include "server/topology/plan.h"
#include "server/topology/topology.h"
#include "tarn/base/log.h"
#include "tarn/members.h"
#include "tarn/record_moves.h"

#define TICK_MS SECOND_MS
/* By then the other nodes have heard of the new drives too. */
#define PROFILE_DELAY_MS SECOND_MS
#define STORE_WAIT_MS (5 * SECOND_MS)
/* A write that is retried from below the floor cannot tell whether it took effect: let those end first. */
#define FENCE_DELAY_MS SECOND_MS
#define NO_QUORUM_PATIENCE_MS (2 * SECOND_MS)
#define JOINER_PATIENCE_MS (30 * SECOND_MS)
#define COMPLAINT_INTERVAL_MS MINUTE_MS

struct mover {
    struct cluster *cluster;
    struct ticker *ticker; /* under the cluster's mutex */

    struct member_set online;
    uint64_t settled_revision; /* with these members online, nothing was to do */
    int64_t profile_due_ms, store_awaited_ms, hindered_ms, complain_ms;

    uint64_t move_id;
    uint64_t floor_us;
    struct buffer position;
    uint64_t keys_carried;
};

static bool is_moving(const struct partition_map *map)
{
    for (uint32_t i = 0; i < map->count; i++)
        if (map->partitions[i].next.count > 0)
            return true;
    return false;
}

/* How long `condition` has held, as far as the calls with this `since_ms` have seen; -1 if it does not. */
static int64_t held_for_ms(bool condition, int64_t *since_ms)
{
    int64_t now_ms = clock_monotonic_ms();

    if (!condition || *since_ms == 0)
        *since_ms = condition ? now_ms : 0;
    return condition ? now_ms - *since_ms : -1;
}

/* ---- Stores that have returned, or are of no more use ---- */

static bool has_returned(const struct mover *mover, const struct device_entry *store)
{
    return store->state == MEMBER_LOST && member_set_has(&mover->online, store->id);
}

/* A store on a node that is away may come back, and one in a --meta folder is the operator's to remove. */
static bool is_spent(const struct mover *mover, const struct catalog *catalog,
                     const struct device_entry *store)
{
    bool went_with_drive = store->on_drive != 0 && !store_is_usable(catalog, store) &&
                           !member_set_has(&mover->online, store->id) &&
                           member_set_has(&mover->online, store->node);

    return (store->state == MEMBER_ABANDONED || went_with_drive) &&
           catalog_partitions_on(catalog, store->id) == 0;
}

static struct device_entry *find_untidy_store(const struct mover *mover, const struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->stores.count; i++)
        if (has_returned(mover, &catalog->stores.items[i]) ||
            is_spent(mover, catalog, &catalog->stores.items[i]))
            return &catalog->stores.items[i];
    return NULL;
}

/* One at a time: an embedded catalog's majorities must overlap from each change to the next. */
static int tidy_store(struct catalog *draft, void *argument, struct error *err)
{
    struct device_entry *store = find_untidy_store(argument, draft);

    (void)err;
    if (store && has_returned(argument, store))
        store->state = MEMBER_ACTIVE;
    else if (store)
        catalog_remove_member(draft, store->id);
    return store != NULL;
}

/* ---- The steps of a move ---- */

static int start_move(struct catalog *draft, void *argument, struct error *err)
{
    const struct mover *mover = argument;
    struct replica_set *wanted = ARENA_ARRAY(&draft->arena, struct replica_set, draft->map.count);

    (void)err;
    if (is_moving(&draft->map) || plan_partitions(draft, &mover->online, wanted) == 0)
        return 0;
    for (uint32_t i = 0; i < draft->map.count; i++)
        if (!replica_sets_equal(&draft->map.partitions[i].current, &wanted[i]))
            draft->map.partitions[i].next = wanted[i];
    draft->map.move_id = catalog_new_id(draft);
    draft->map.move_fenced = false;
    return 1;
}

static int fence_move(struct catalog *draft, void *argument, struct error *err)
{
    const struct mover *mover = argument;

    (void)err;
    if (draft->map.move_id != mover->move_id || draft->map.move_fenced)
        return 0;
    draft->map.floor_us = MAX(draft->map.floor_us, mover->floor_us);
    draft->map.move_fenced = true;
    return 1;
}

static void end_move_of(struct partition *partition)
{
    partition->next = (struct replica_set){0};
    if (partition_hears_all(partition))
        partition->salvage_after_us = 0;
}

static int finish_move(struct catalog *draft, void *argument, struct error *err)
{
    const struct mover *mover = argument;

    (void)err;
    if (draft->map.move_id != mover->move_id || !is_moving(&draft->map))
        return 0;
    for (struct partition *at = draft->map.partitions; at < draft->map.partitions + draft->map.count; at++)
        if (at->next.count > 0) {
            at->current = at->next;
            end_move_of(at);
        }
    return 1;
}

static struct replica_set online_of(const struct mover *mover, const struct replica_set *set)
{
    struct replica_set online = {0};

    for (uint32_t i = 0; i < set->count; i++)
        if (member_set_has(&mover->online, set->members[i].store))
            online.members[online.count++] = set->members[i];
    return online;
}

/* After a recovery the old set is just two of the stores, and may lack writes. So that move is not called
 * off. It goes on without the stores that are offline, if the rest are enough to have seen every write. */
static bool can_narrow(const struct mover *mover, const struct catalog *catalog,
                       const struct partition *partition)
{
    uint32_t online = online_of(mover, &partition->next).count;

    return online < partition->next.count && online_of(mover, &partition->current).count > 0 &&
           2 * online > MAX(partition->next.count, plan_replicas(catalog));
}

/* How long the partition's move may be held up as it is now; 0 if it is not held up. */
static int64_t patience_ms(const struct mover *mover, const struct catalog *catalog,
                           const struct partition *partition)
{
    int64_t patience = 0;

    if (partition->next.count == 0)
        return 0;
    if (partition_hears_all(partition))
        return can_narrow(mover, catalog, partition) ? JOINER_PATIENCE_MS : 0;
    if (!member_set_has_majority(&mover->online, &partition->next))
        return NO_QUORUM_PATIENCE_MS;
    for (uint32_t i = 0; i < partition->next.count; i++) {
        const struct device_entry *store = catalog_store(catalog, partition->next.members[i].store);

        if (replica_set_has(&partition->current, store->id) || member_set_has(&mover->online, store->id))
            continue;
        if (!store_is_usable(catalog, store))
            return NO_QUORUM_PATIENCE_MS;
        patience = JOINER_PATIENCE_MS;
    }
    return member_set_has_majority(&mover->online, &partition->current) ? patience : JOINER_PATIENCE_MS;
}

static bool is_hindered_too_long(struct mover *mover, const struct catalog *catalog)
{
    int64_t least_ms = INT64_MAX;

    for (uint32_t i = 0; i < catalog->map.count; i++) {
        int64_t patience = patience_ms(mover, catalog, &catalog->map.partitions[i]);

        if (patience > 0)
            least_ms = MIN(least_ms, patience);
    }
    return held_for_ms(least_ms != INT64_MAX, &mover->hindered_ms) >= least_ms;
}

/* Every quorum of a move holds a majority of the old set, so that set alone can always go on. */
static int call_off_hindered(struct catalog *draft, void *argument, struct error *err)
{
    int changed = 0;

    (void)err;
    for (struct partition *at = draft->map.partitions; at < draft->map.partitions + draft->map.count; at++) {
        if (patience_ms(argument, draft, at) == 0)
            continue;
        changed = 1;
        if (partition_hears_all(at)) {
            at->current = online_of(argument, &at->current);
            at->next = online_of(argument, &at->next);
        }
        if (!partition_hears_all(at) || replica_sets_equal(&at->current, &at->next))
            end_move_of(at);
    }
    return changed;
}

static int fence(struct mover *mover, struct ticker *ticker, struct session *session, struct error *err)
{
    if (register_move_fence(&session->caller, &mover->floor_us, err) < 0)
        return err->code;
    if (!ticker_pause(ticker, FENCE_DELAY_MS))
        return error_set(err, ERR_CANCELLED, "the node is stopping");
    return change_unconfirmed(mover->cluster, fence_move, mover, err);
}

/* Carries one batch of keys, and ends the move after the last. */
static int carry(struct mover *mover, struct session *session, struct error *err)
{
    SCOPED(moving_keys) keys = {0};

    if (register_list_moving(&session->caller, buffer_slice(&mover->position), &keys, err) < 0 ||
        carry_keys(mover->cluster, keys.list.items, keys.list.count, err) < 0)
        return err->code;
    if (keys.rest.size > 0) {
        mover->keys_carried += keys.list.count;
        mover->position.size = 0;
        buffer_add(&mover->position, keys.rest);
        return 0;
    }
    SCOPED(session) latest;
    session_init(&latest, mover->cluster);
    if (register_confirm_joiners(&latest.caller, err) < 0 ||
        change_unconfirmed(mover->cluster, finish_move, mover, err) < 0)
        return err->code;
    log_info("the partitions have moved, with %zu records", (size_t)mover->keys_carried + keys.list.count);
    return 0;
}

static int continue_move(struct mover *mover, struct ticker *ticker, struct session *session,
                         struct error *err)
{
    const struct partition_map *map = &session->catalog->map;

    if (mover->move_id != map->move_id) {
        mover->move_id = map->move_id;
        mover->position.size = 0;
        mover->keys_carried = 0;
        mover->hindered_ms = 0;
        log_info("moving %u partitions", cluster_partition_status(mover->cluster, session->catalog).moving);
    }
    if (is_hindered_too_long(mover, session->catalog)) {
        log_warning("calling off the move of the partitions whose stores are offline");
        mover->hindered_ms = 0;
        return change_unconfirmed(mover->cluster, call_off_hindered, mover, err);
    }
    return map->move_fenced ? carry(mover, session, err) : fence(mover, ticker, session, err);
}

/* ---- The job ---- */

static int follow_topology(struct catalog *draft, void *argument, struct error *err)
{
    const struct mover *mover = argument;
    struct topology topology = topology_of(draft);

    (void)err;
    if (!plan_profile_is_due(draft, &mover->online))
        return 0;
    draft->topology_profile = topology_default_profile(&topology);
    return 1;
}

/* 1 if there may be more to do at once. */
static int step(struct mover *mover, struct ticker *ticker, struct session *session, struct error *err)
{
    const struct catalog *catalog = session->catalog;
    SCOPED(arena) arena = {0};

    if (find_untidy_store(mover, catalog))
        return change_unconfirmed(mover->cluster, tidy_store, mover, err) < 0 ? err->code : 0;
    int64_t due_ms = held_for_ms(plan_profile_is_due(catalog, &mover->online), &mover->profile_due_ms);
    if (due_ms >= PROFILE_DELAY_MS) {
        mover->profile_due_ms = 0;
        return change_unconfirmed(mover->cluster, follow_topology, mover, err) < 0 ? err->code : 0;
    }
    if (is_moving(&catalog->map))
        return continue_move(mover, ticker, session, err) < 0 ? err->code : 1;
    if (due_ms >= 0)
        return 0; /* R follows the profile */
    /* A store that is about to be made would only have the partitions moved twice. */
    int64_t awaited_ms = held_for_ms(plan_awaits_store(catalog, &mover->online), &mover->store_awaited_ms);
    if (awaited_ms >= 0 && awaited_ms < STORE_WAIT_MS)
        return 0;
    if (plan_partitions(catalog, &mover->online,
                        ARENA_ARRAY(&arena, struct replica_set, catalog->map.count)) > 0)
        return change_unconfirmed(mover->cluster, start_move, mover, err) < 0 ? err->code : 0;
    mover->settled_revision = catalog->revision;
    return 0;
}

static void renew_online(struct mover *mover)
{
    struct member_set now = cluster_online_members(mover->cluster);

    if (now.ids.count != mover->online.ids.count ||
        (now.ids.count > 0 &&
         memcmp(now.ids.items, mover->online.ids.items, now.ids.count * sizeof(uint32_t)) != 0))
        mover->settled_revision = 0;
    member_set_release(&mover->online);
    mover->online = now;
}

static int64_t tick(struct ticker *ticker, void *argument)
{
    struct mover *mover = argument;
    SCOPED(session) session;
    struct error err;

    session_init(&session, mover->cluster);
    renew_online(mover);
    if (mover->settled_revision == session.catalog->revision ||
        !cluster_leads(mover->cluster, session.catalog, &mover->online))
        return TICK_MS;
    int code = step(mover, ticker, &session, &err);
    if (code < 0 && code != ERR_STALE && code != ERR_CANCELLED &&
        clock_monotonic_ms() >= mover->complain_ms) {
        log_warning("cannot move partitions now, and will try again: %s", err.message);
        mover->complain_ms = clock_monotonic_ms() + COMPLAINT_INTERVAL_MS;
    }
    return code == 1 ? 0 : TICK_MS;
}

int mover_start(struct cluster *cluster, struct error *err)
{
    LOCK_SCOPE(&cluster->mutex);

    cluster->mover = NEW(struct mover);
    cluster->mover->cluster = cluster;
    return ticker_start("mover", tick, cluster->mover, &cluster->mover->ticker, err);
}

void mover_wake(struct cluster *cluster)
{
    if (cluster->mover && cluster->mover->ticker && !cluster->stopping)
        ticker_wake(cluster->mover->ticker);
}

void mover_stop(struct cluster *cluster)
{
    struct mover *mover = cluster->mover;

    if (!mover)
        return;
    ticker_stop(mover->ticker);
    member_set_release(&mover->online);
    buffer_release(&mover->position);
    LOCK_SCOPE(&cluster->mutex);
    cluster->mover = NULL;
    free(mover);
}
