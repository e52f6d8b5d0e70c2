/* partitions.c - how the partitions stand, and what follows from the loss of their stores. */
#include "server/node/state.h"
#include "tarn/base/log.h"
#include "tarn/members.h"

#define ARRIVAL_POLL_US 50000

struct member_set cluster_online_members(struct cluster *cluster)
{
    const struct health *health = &cluster->health;
    struct member_set online = {0};

    LOCK_SCOPE(&cluster->health_mutex);
    for (size_t i = 0; i < health->node_count; i++)
        if (health->nodes[i].online)
            member_set_add(&online, health->nodes[i].id);
    for (size_t i = 0; i < health->drive_count; i++)
        if (health->drives[i].online)
            member_set_add(&online, health->drives[i].id);
    for (size_t i = 0; i < health->store_count; i++)
        if (health->stores[i].online)
            member_set_add(&online, health->stores[i].id);
    return online;
}

bool cluster_await_online(struct cluster *cluster, uint32_t id, int64_t deadline_ms)
{
    for (;;) {
        SCOPED(member_set) online = cluster_online_members(cluster);

        if (member_set_has(&online, id))
            return true;
        if (clock_monotonic_ms() >= deadline_ms || cluster_is_stopping(cluster))
            return false;
        clock_sleep_us(ARRIVAL_POLL_US);
    }
}

bool cluster_leads(const struct cluster *cluster, const struct catalog *catalog,
                   const struct member_set *online)
{
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (member_set_has(online, catalog->nodes.items[i].id))
            return catalog->nodes.items[i].id == cluster->self;
    return false;
}

bool cluster_is_first_online(struct cluster *cluster)
{
    HELD_CATALOG catalog = cluster_catalog(cluster);
    SCOPED(member_set) online = cluster_online_members(cluster);

    return cluster_leads(cluster, catalog, &online);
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
    SCOPED(member_set) online = cluster_online_members(cluster);
    SCOPED(arena) arena = {0};
    struct partition_status status = {
        .to_move =
            plan_partitions(catalog, &online, ARENA_ARRAY(&arena, struct replica_set, catalog->map.count)),
        .unsettled = plan_awaits_store(catalog, &online) || plan_profile_is_due(catalog, &online),
    };

    for (uint32_t i = 0; i < catalog->map.count; i++) {
        const struct partition *partition = &catalog->map.partitions[i];

        status.moving += partition->next.count > 0;
        status.without_majority += !member_set_has_majority(&online, &partition->current);
        status.reclaim_suspended += partition->reclaim_suspended;
        status.emptied += partition->emptied;
    }
    return status;
}

/* ---- Lost stores ---- */

struct loss {
    const uint32_t *stores;
    size_t count;
    const struct member_set *online;
};

static struct device_entry *find_unmarked(const struct catalog *catalog, const struct loss *loss)
{
    for (size_t i = 0; i < loss->count; i++) {
        struct device_entry *store = catalog_store(catalog, loss->stores[i]);

        if (store && store->state == MEMBER_ACTIVE && !member_set_has(loss->online, store->id))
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

static int check_replaceable(const struct catalog *catalog, const struct member_set *online,
                             struct error *err)
{
    uint32_t domains = plan_domains(catalog, online), replicas = plan_replicas(catalog), stuck = 0;

    for (uint32_t i = 0; i < catalog->map.count; i++)
        stuck += !member_set_has_majority(online, &catalog->map.partitions[i].current);
    if (stuck > 0)
        return error_set(err, ERR_UNAVAILABLE,
                         "%u partitions have no majority of their stores: bring those back, or see "
                         "'tarn partitions reform'",
                         stuck);
    if (domains < replicas)
        return error_set(
            err, ERR_NO_SPACE,
            "each record needs %u stores that fail apart, and only %u are left: replace the lost "
            "one with 'tarn store replace', or add a %s",
            replicas, domains, catalog->nodes.count > 1 ? "node" : "drive");
    return 0;
}

/* Only the node that moves partitions marks them, or two that disagree would keep undoing each other's word.
 */
int cluster_replace_stores(struct cluster *cluster, const uint32_t *lost, size_t count, struct error *err)
{
    HELD_CATALOG catalog = cluster_catalog(cluster);
    SCOPED(member_set) online = cluster_online_members(cluster);
    struct loss loss = {lost, count, &online};
    const struct device_entry *unmarked = find_unmarked(catalog, &loss);

    if (unmarked && cluster_leads(cluster, catalog, &online)) {
        if (change_unconfirmed(cluster, mark_lost, &loss, err) < 0)
            return check_replaceable(catalog, &online, err) < 0 ? err->code
                                                                : error_wrap(err, "a store is lost");
        log_warning("store '%.*s' counts as lost, and its partitions move elsewhere",
                    SLICE_ARGS(unmarked->path));
    }
    return check_replaceable(catalog, &online, err);
}

struct profile catalog_coming_profile(const struct catalog *catalog)
{
    struct topology topology = topology_of(catalog);

    return catalog->defaults.profile.k > 0 ? catalog->defaults.profile : topology_default_profile(&topology);
}
