/* spread.h - how the shards of a blob lie when they are spread evenly, and what it then survives. Pure. */
#ifndef SERVER_TOPOLOGY_SPREAD_H
#define SERVER_TOPOLOGY_SPREAD_H

#include "server/topology/topology.h"

/* Every node holds the `level` of its rack, or as many as it has drives. Of the nodes that have more drives,
 * some hold one more: `room` of them in a rack that is held below the others' level, and any `extra` of the
 * rest, as far as the `room` of their racks goes. */
struct spread {
    uint32_t top_level, extra;
    uint32_t level[NODES_MAX], room[NODES_MAX]; /* by rack */
};

struct spread even_spread(const struct topology *topology, uint32_t width, uint32_t rack_limit);
/* The fewest and the most shards that a node may come to hold. */
uint32_t spread_least(const struct topology *topology, const struct spread *spread, uint32_t node);
uint32_t spread_most(const struct topology *topology, const struct spread *spread, uint32_t node);

/* The most shards of an evenly spread blob that lie on lost drives, of which node i has lost[i]. */
uint32_t topology_shards_lost(const struct topology *topology, struct profile profile, const uint32_t *lost);
/* How many more whole nodes, or racks, such a blob survives losing; -1 if it may be unreadable already. */
int topology_nodes_survived(const struct topology *topology, struct profile profile, const uint32_t *lost);
int topology_racks_survived(const struct topology *topology, struct profile profile, const uint32_t *lost);

#endif
