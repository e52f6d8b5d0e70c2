/* view.c - answers questions about liveness, space and placement from the node's health table. */
#include "server/node/view.h"
#include "server/node/attached.h"
#include "server/node/state.h"
#include "server/topology/placement.h"
#include "server/topology/status.h"
#include "tarn/base/random.h"

#define ARRIVAL_POLL_US 50000

bool cluster_drive_status(struct cluster *cluster, uint32_t drive, struct drive_status *out)
{
    LOCK_SCOPE(&cluster->health_mutex);
    const struct device_health *known = health_drive(&cluster->health, drive);

    if (known)
        *out = status_of_drive(&cluster->health, known, known->online ? 0 : clock_monotonic_ms());
    return known;
}

void cluster_note_vacated(struct cluster *cluster, uint32_t drive)
{
    LOCK_SCOPE(&cluster->health_mutex);
    struct device_health *known = health_drive(&cluster->health, drive);

    if (known)
        known->vacated = !known->online;
}

static bool has_full_store(const struct health *health, const struct replica_set *set)
{
    for (uint32_t i = 0; i < set->count; i++) {
        const struct device_health *store = health_store(health, set->members[i].store);

        if (store && store->online && store->full)
            return true;
    }
    return false;
}

bool cluster_has_inline_room(struct cluster *cluster, const struct catalog *catalog,
                             const struct record_key *key)
{
    LOCK_SCOPE(&cluster->health_mutex);
    if (cluster->health.full_stores == 0)
        return true;
    const struct partition *partition = &catalog->map.partitions[register_partition_of(&catalog->map, key)];
    return !has_full_store(&cluster->health, &partition->current) &&
           !has_full_store(&cluster->health, &partition->next);
}

/* With the health mutex held. */
static void note_responsive_nodes(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->health.node_count; i++) {
        struct node_health *node = &cluster->health.nodes[i];

        node->responsive = node->id == cluster->self || peers_responsive(cluster->peers, node->id);
    }
}

int cluster_place(struct cluster *cluster, const struct catalog *catalog, struct profile wanted,
                  uint64_t size, const uint32_t *avoid, size_t avoid_count, struct placement *out,
                  struct error *err)
{
    struct placement_request request = {wanted, size, catalog->next_id, avoid, avoid_count, random_u64()};

    LOCK_SCOPE(&cluster->health_mutex);
    note_responsive_nodes(cluster);
    return placement_choose(&cluster->health, &request, out, err);
}

int cluster_place_one(struct cluster *cluster, const struct catalog *catalog, struct profile profile,
                      struct shard_limits limits, uint64_t shard_bytes, const uint32_t *others,
                      size_t other_count, const uint32_t *avoid, size_t avoid_count, uint32_t *drive,
                      struct error *err)
{
    struct placement_request request = {profile, shard_bytes, catalog->next_id,
                                        avoid,   avoid_count, random_u64()};

    LOCK_SCOPE(&cluster->health_mutex);
    note_responsive_nodes(cluster);
    return placement_choose_one(&cluster->health, &request, limits, others, other_count, drive, err);
}

/* With the health mutex held. */
static void describe_journals(const struct health *health, struct store_status *stores, size_t count)
{
    for (struct store_status *store = stores; store < stores + count; store++) {
        const struct device_health *told = health_store(health, store->id);

        if (!told)
            continue;
        store->journal_lag_ms = told->journal.lag_ms;
        store->journal_copies = told->journal.copies;
        store->journal_failed = told->journal.failed;
    }
}

void cluster_status(struct cluster *cluster, const struct catalog *catalog, struct arena *arena,
                    struct cluster_status *out)
{
    struct placement placement;
    struct error err;

    *out = (struct cluster_status){.embedded = !cluster->etcd};
    mutex_lock(&cluster->health_mutex);
    status_list_members(&cluster->health, catalog, clock_monotonic_ms(), arena, out);
    describe_journals(&cluster->health, out->stores, catalog->stores.count);
    mutex_unlock(&cluster->health_mutex);
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (out->nodes[i].id == cluster->self)
            out->nodes[i].revision = cluster->revision;
    status_judge(catalog, out);
    bool has_quorums = status_has_quorums(catalog, out);
    out->writable =
        has_quorums && cluster_place(cluster, catalog, catalog_storage_rules(catalog, NULL).profile, 1, NULL,
                                     0, &placement, &err) == 0;
    LOCK_SCOPE(&cluster->mutex);
    out->catalog_online =
        has_quorums && (cluster->etcd ? cluster->etcd_online
                                      : cluster->revision_reserved && local_stores_have_majority(cluster, 0));
}

/* ---- Who is online ---- */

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
