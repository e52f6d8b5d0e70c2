#include "server/topology/racks.h"

#include "server/topology/plan.h"
#include "server/topology/topology.h"
#include "tarn/base/hash.h"

uint32_t rack_of(const struct catalog *catalog, const struct node_entry *node)
{
    const struct node_entry *first = node->rack.size > 0 ? catalog->nodes.items : node;

    while (!slice_equal(first->rack, node->rack))
        first++;
    return (uint32_t)(first - catalog->nodes.items);
}

bool catalog_has_racks(const struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (catalog->nodes.items[i].rack.size > 0)
            return true;
    return false;
}

uint64_t racks_fingerprint(const struct catalog *catalog)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (catalog->nodes.items[i].rack.size > 0)
            hash = hash_bytes(hash + catalog->nodes.items[i].id, catalog->nodes.items[i].rack);
    return hash;
}

uint32_t catalog_rack_limit(const struct catalog *catalog, struct profile profile)
{
    if (!catalog_has_racks(catalog))
        return PROFILE_SHARDS_MAX;
    struct topology topology = topology_of(catalog);
    return topology_rack_limit(&topology, profile);
}

/* While labels are missing, records follow racks only if blobs can: else the last node to get its label would
 * take a replica of every partition, for nothing. */
static bool racks_count_for_records(const struct catalog *catalog)
{
    if (!catalog_has_racks(catalog) || stores_are_domains(catalog))
        return false;
    struct topology topology = topology_of(catalog);
    return topology_is_labelled(&topology) ||
           topology_rack_limit(&topology, catalog_storage_rules(catalog, NULL).profile) < PROFILE_SHARDS_MAX;
}

uint32_t racks_replica_limit(const struct catalog *catalog, const struct member_set *online,
                             uint32_t replicas)
{
    struct topology holders = topology_without_drives(catalog);

    if (!racks_count_for_records(catalog))
        return REPLICAS_MAX;
    for (size_t i = 0; i < catalog->stores.count; i++) {
        const struct device_entry *store = &catalog->stores.items[i];

        if (store_is_usable(catalog, store) && member_set_has(online, store->id))
            holders.drives[catalog_node(catalog, store->node) - catalog->nodes.items] = 1;
    }
    for (uint32_t limit = MAX((replicas - 1) / 2, 1); limit < replicas; limit++)
        if (topology_fit(&holders, (struct shard_limits){1, limit}) >= replicas)
            return limit;
    return REPLICAS_MAX;
}
