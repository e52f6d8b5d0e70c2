#include "server/topology/domains.h"

uint32_t count_active_nodes(const struct catalog *catalog)
{
    uint32_t count = 0;

    for (size_t i = 0; i < catalog->nodes.count; i++)
        count += catalog->nodes.items[i].state == MEMBER_ACTIVE;
    return count;
}

uint32_t largest_replica_set(const struct catalog *catalog)
{
    uint32_t most = 0;

    for (uint32_t i = 0; i < catalog->map.count; i++)
        most = MAX(most, catalog->map.partitions[i].current.count);
    return most;
}

bool stores_are_domains(const struct catalog *catalog)
{
    uint32_t nodes = count_active_nodes(catalog);

    return nodes == 1 || (nodes < NODES_TO_SURVIVE_ONE && largest_replica_set(catalog) > nodes);
}

struct domains domains_of(const struct catalog *catalog, struct arena *arena)
{
    bool by_store = stores_are_domains(catalog);
    struct domains domains = {by_store ? catalog->stores.count : catalog->nodes.count,
                              ARENA_ARRAY(arena, size_t, catalog->stores.count)};

    for (size_t i = 0; i < catalog->stores.count; i++)
        domains.of_store[i] =
            by_store ? i
                     : (size_t)(catalog_node(catalog, catalog->stores.items[i].node) - catalog->nodes.items);
    return domains;
}
