/* plan_replicas.c - how many replicas the members call for, and which stores tarn must make for them. */
#include "server/topology/plan.h"
#include "server/topology/racks.h"
#include "server/topology/topology.h"

#define STORES_TO_SURVIVE_ONE 3

static bool node_is_active(const struct catalog *catalog, uint32_t id)
{
    const struct node_entry *node = catalog_node(catalog, id);

    return node && node->state == MEMBER_ACTIVE;
}

bool store_is_usable(const struct catalog *catalog, const struct device_entry *store)
{
    const struct device_entry *drive = catalog_drive(catalog, store->on_drive);

    return store->state == MEMBER_ACTIVE && node_is_active(catalog, store->node) &&
           (!drive || drive->state == MEMBER_ACTIVE);
}

bool plan_profile_is_due(const struct catalog *catalog, const struct member_set *online)
{
    struct topology topology = topology_of(catalog);
    struct profile wanted = topology_default_profile(&topology);

    for (const struct device_entry *drive = catalog->drives.items;
         drive < catalog->drives.items + catalog->drives.count; drive++)
        if (drive->state == MEMBER_ACTIVE && node_is_active(catalog, drive->node) &&
            !member_set_has(online, drive->id))
            return false;
    return wanted.k != catalog->topology_profile.k || wanted.m != catalog->topology_profile.m;
}

/* Node 0 stands for all. */
static uint32_t count_usable_stores(const struct catalog *catalog, const struct member_set *online,
                                    uint32_t node)
{
    uint32_t count = 0;

    for (size_t i = 0; i < catalog->stores.count; i++) {
        const struct device_entry *store = &catalog->stores.items[i];

        count += (node == 0 || store->node == node) && store_is_usable(catalog, store) &&
                 member_set_has(online, store->id);
    }
    return count;
}

uint32_t plan_first_drive_stores(size_t meta_count, size_t drive_count, uint32_t failures)
{
    uint32_t replicas = topology_replicas(failures, meta_count + drive_count);

    return meta_count >= STORES_TO_SURVIVE_ONE ? 0 : replicas - (uint32_t)MIN(meta_count, replicas);
}

/* A node with enough --meta stores has told where its stores go. One is enough where other nodes hold the
 * other replicas. */
static bool places_own_stores(const struct catalog *catalog, uint32_t node)
{
    uint32_t enough =
        stores_are_domains(catalog) ? MAX(STORES_TO_SURVIVE_ONE, largest_replica_set(catalog)) : 1;
    uint32_t given = 0;

    for (size_t i = 0; i < catalog->stores.count; i++)
        given += catalog->stores.items[i].node == node && catalog->stores.items[i].on_drive == 0;
    return given < enough && node_is_active(catalog, node);
}

bool plan_drive_is_spare(const struct catalog *catalog, const struct member_set *online,
                         const struct device_entry *drive)
{
    for (size_t i = 0; i < catalog->stores.count; i++)
        if (catalog->stores.items[i].on_drive == drive->id && catalog->stores.items[i].state != MEMBER_LOST)
            return false;
    return drive->state == MEMBER_ACTIVE && member_set_has(online, drive->id);
}

static uint32_t count_spare_drives(const struct catalog *catalog, const struct member_set *online,
                                   uint32_t node)
{
    uint32_t count = 0;

    if (!places_own_stores(catalog, node))
        return 0;
    for (size_t i = 0; i < catalog->drives.count; i++)
        count += catalog->drives.items[i].node == node &&
                 plan_drive_is_spare(catalog, online, &catalog->drives.items[i]);
    return count;
}

uint32_t plan_domains(const struct catalog *catalog, const struct member_set *online)
{
    bool by_store = stores_are_domains(catalog);
    uint32_t domains = 0;

    for (size_t i = 0; i < catalog->nodes.count; i++) {
        uint32_t node = catalog->nodes.items[i].id;
        uint32_t stores =
            count_usable_stores(catalog, online, node) + count_spare_drives(catalog, online, node);

        domains += by_store ? stores : stores > 0;
    }
    return domains;
}

uint32_t plan_replicas_required(const struct catalog *catalog)
{
    uint32_t replicas = largest_replica_set(catalog);

    return stores_are_domains(catalog) ? replicas : MIN(replicas, NODES_TO_SURVIVE_ONE);
}

static uint32_t replicas_for(const struct catalog *catalog, uint32_t domains)
{
    uint32_t wanted = topology_replicas(catalog_failures_survived(catalog), domains);
    uint32_t required = plan_replicas_required(catalog);

    return count_active_nodes(catalog) == 2 && stores_are_domains(catalog) ? required : MAX(wanted, required);
}

uint32_t plan_replicas(const struct catalog *catalog)
{
    if (stores_are_domains(catalog))
        return replicas_for(catalog, count_usable_stores(catalog, NULL, 0));
    uint32_t replicas = replicas_for(catalog, count_active_nodes(catalog));

    /* Where two of three racks have one node each, three replicas outlast any rack, and five do not. */
    if (replicas > STORES_TO_SURVIVE_ONE && racks_replica_limit(catalog, NULL, replicas) > replicas / 2 &&
        racks_replica_limit(catalog, NULL, STORES_TO_SURVIVE_ONE) == 1)
        return STORES_TO_SURVIVE_ONE;
    return replicas;
}

bool plan_would_crowd_racks(const struct catalog *catalog, const struct member_set *online)
{
    uint32_t replicas = plan_replicas(catalog);

    return racks_replica_limit(catalog, online, replicas) > racks_replica_limit(catalog, NULL, replicas);
}

bool plan_wants_store(const struct catalog *catalog, uint32_t node)
{
    if (!places_own_stores(catalog, node))
        return false;
    if (!stores_are_domains(catalog))
        return count_usable_stores(catalog, NULL, node) == 0;
    return count_usable_stores(catalog, NULL, 0) < replicas_for(catalog, plan_domains(catalog, NULL));
}

bool plan_awaits_store(const struct catalog *catalog, const struct member_set *online)
{
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (plan_wants_store(catalog, catalog->nodes.items[i].id) &&
            count_spare_drives(catalog, online, catalog->nodes.items[i].id) > 0)
            return true;
    return false;
}
