/* partitions.c - how the partitions stand, and what follows from the loss of their stores. */
#include "server/node/state.h"
#include "tarn/base/log.h"
#include "tarn/members.h"

#define ARRIVAL_POLL_US 50000

struct presence cluster_presence(struct cluster *cluster)
{
    const struct health *health = &cluster->health;
    struct presence presence = {0};

    LOCK_SCOPE(&cluster->health_mutex);
    for (size_t i = 0; i < health->node_count; i++)
        if (health->nodes[i].online)
            presence_add(&presence, health->nodes[i].id);
    for (size_t i = 0; i < health->drive_count; i++)
        if (health->drives[i].online)
            presence_add(&presence, health->drives[i].id);
    for (size_t i = 0; i < health->store_count; i++)
        if (health->stores[i].online)
            presence_add(&presence, health->stores[i].id);
    return presence;
}

bool cluster_await_online(struct cluster *cluster, uint32_t id, int64_t deadline_ms)
{
    for (;;) {
        SCOPED(presence) presence = cluster_presence(cluster);

        if (is_present(&presence, id))
            return true;
        if (clock_monotonic_ms() >= deadline_ms || cluster_is_stopping(cluster))
            return false;
        clock_sleep_us(ARRIVAL_POLL_US);
    }
}

bool cluster_leads(const struct cluster *cluster, const struct catalog *catalog,
                   const struct presence *presence)
{
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (is_present(presence, catalog->nodes.items[i].id))
            return catalog->nodes.items[i].id == cluster->self;
    return false;
}

bool cluster_is_first_online(struct cluster *cluster)
{
    HELD_CATALOG catalog = cluster_catalog(cluster);
    SCOPED(presence) presence = cluster_presence(cluster);

    return cluster_leads(cluster, catalog, &presence);
}

static bool set_lies_on(const struct catalog *catalog, const struct replica_set *set, uint32_t id)
{
    for (uint32_t i = 0; i < set->count; i++)
        if (set->members[i].store == id || set->members[i].node == id ||
            catalog_store(catalog, set->members[i].store)->on_drive == id)
            return true;
    return false;
}

uint32_t catalog_partitions_on(const struct catalog *catalog, uint32_t id)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < catalog->map.count; i++)
        count += set_lies_on(catalog, &catalog->map.partitions[i].current, id) ||
                 set_lies_on(catalog, &catalog->map.partitions[i].next, id);
    return count;
}

struct partition_status cluster_partition_status(struct cluster *cluster, const struct catalog *catalog)
{
    SCOPED(presence) presence = cluster_presence(cluster);
    SCOPED(arena) arena = {0};
    struct partition_status status = {
        .to_move =
            plan_partitions(catalog, &presence, ARENA_ARRAY(&arena, struct replica_set, catalog->map.count)),
        .unsettled = plan_awaits_store(catalog, &presence) || plan_profile_is_due(catalog, &presence),
    };

    for (uint32_t i = 0; i < catalog->map.count; i++) {
        const struct partition *partition = &catalog->map.partitions[i];

        status.moving += partition->next.count > 0;
        status.without_majority += !presence_has_majority(&presence, &partition->current);
        status.reclaim_suspended += partition->reclaim_suspended;
        status.emptied += partition->emptied;
    }
    return status;
}

/* ---- Lost stores ---- */

struct loss {
    const uint32_t *stores;
    size_t count;
    const struct presence *presence;
};

static struct device_entry *find_unmarked(const struct catalog *catalog, const struct loss *loss)
{
    for (size_t i = 0; i < loss->count; i++) {
        struct device_entry *store = catalog_store(catalog, loss->stores[i]);

        if (store && store->state == MEMBER_ACTIVE && !is_present(loss->presence, store->id))
            return store;
    }
    return NULL;
}

static int mark_lost(struct catalog *draft, void *argument, struct error *err)
{
    int changed = 0;

    (void)err;
    for (struct device_entry *store; (store = find_unmarked(draft, argument)); changed = 1)
        store->state = MEMBER_LOST;
    return changed;
}

static int check_replaceable(const struct catalog *catalog, const struct presence *presence,
                             struct error *err)
{
    uint32_t places = plan_places(catalog, presence), replicas = plan_replicas(catalog), stuck = 0;

    for (uint32_t i = 0; i < catalog->map.count; i++)
        stuck += !presence_has_majority(presence, &catalog->map.partitions[i].current);
    if (stuck > 0)
        return error_set(err, ERR_UNAVAILABLE,
                         "%u partitions have no majority of their stores: bring those back, or see "
                         "'tarn partitions reform'",
                         stuck);
    if (places < replicas)
        return error_set(
            err, ERR_NO_SPACE,
            "each record needs %u stores that fail apart, and only %u are left: replace the lost "
            "one with 'tarn store replace', or add a %s",
            replicas, places, catalog->nodes.count > 1 ? "node" : "drive");
    return 0;
}

/* Only the node that moves partitions marks them, or two that disagree would keep undoing each other's word.
 */
int cluster_replace_stores(struct cluster *cluster, const uint32_t *lost, size_t count, struct error *err)
{
    HELD_CATALOG catalog = cluster_catalog(cluster);
    SCOPED(presence) presence = cluster_presence(cluster);
    struct loss loss = {lost, count, &presence};
    const struct device_entry *unmarked = find_unmarked(catalog, &loss);

    if (unmarked && cluster_leads(cluster, catalog, &presence)) {
        if (change_unconfirmed(cluster, mark_lost, &loss, err) < 0)
            return check_replaceable(catalog, &presence, err) < 0 ? err->code
                                                                  : error_wrap(err, "a store is lost");
        log_warning("store '%.*s' counts as lost, and its partitions move elsewhere",
                    SLICE_ARGS(unmarked->path));
    }
    return check_replaceable(catalog, &presence, err);
}

struct profile catalog_coming_profile(const struct catalog *catalog)
{
    struct topology topology = topology_of(catalog);

    return catalog->defaults.profile.k > 0 ? catalog->defaults.profile : topology_default_profile(&topology);
}
