/* domains.h - failure domains: which stores fail together. The replicas of a partition lie in distinct ones.
 * Pure. */
#ifndef SERVER_TOPOLOGY_DOMAINS_H
#define SERVER_TOPOLOGY_DOMAINS_H

#include "tarn/catalog.h"

/* From this many nodes on, none holds more than m shards of a blob. */
#define NODES_TO_SURVIVE_ONE 3

uint32_t count_active_nodes(const struct catalog *catalog);
/* Sets that were re-formed are smaller than the rest. */
uint32_t largest_replica_set(const struct catalog *catalog);
/* Whether each store is a domain of its own, and not each node. A single node that gains a second keeps its
 * R, which survives more than two replicas would. */
bool stores_are_domains(const struct catalog *catalog);

struct domains {
    size_t count;     /* some may have no store */
    size_t *of_store; /* index for index with the catalog's stores */
};

struct domains domains_of(const struct catalog *catalog, struct arena *arena);

#endif
