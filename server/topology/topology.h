/* topology.h - what follows from the number of nodes and drives: profiles, replicas and the partition map.
 * Pure. */
#ifndef SERVER_TOPOLOGY_TOPOLOGY_H
#define SERVER_TOPOLOGY_TOPOLOGY_H

#include "server/topology/domains.h"
#include "server/topology/member_set.h"
#include "tarn/topology.h"

struct topology {
    uint32_t node_count;
    uint32_t drives[NODES_MAX];
    uint8_t racks[NODES_MAX]; /* as rack_of numbers them */
    bool labelled[NODES_MAX];
};

/* The catalog's nodes and their racks, index for index, for the caller to count drives in. */
struct topology topology_without_drives(const struct catalog *catalog);
/* Counts the drives that take new shards, and the nodes that have any. */
struct topology topology_of(const struct catalog *catalog);
/* Of those, the ones that are online. */
struct topology topology_of_online(const struct catalog *catalog, const struct member_set *online);
/* The most shards of one blob that one of `node_count` nodes may hold. */
uint32_t topology_node_limit(uint32_t node_count, uint32_t m);
/* The most that one rack may hold: m if the blob fits so, and else PROFILE_SHARDS_MAX. */
uint32_t topology_rack_limit(const struct topology *topology, struct profile profile);
/* Every node that has drives has a label. */
bool topology_is_labelled(const struct topology *topology);
/* How many shards fit, one on a drive, under these limits. */
uint32_t topology_fit(const struct topology *topology, struct shard_limits limits);
/* The most shards that a blob with this much parity can have. */
uint32_t topology_width(const struct topology *topology, uint32_t m);
struct profile topology_default_profile(const struct topology *topology);
int topology_check_profile(const struct topology *topology, struct profile profile,
                           struct error *err) MUST_CHECK;

/* R for surviving this many failures, with this many failure domains. */
uint32_t topology_replicas(uint32_t failures, size_t domains);
/* How many nodes, or on one or two nodes how many drives, the default profile survives losing. */
uint32_t catalog_failures_survived(const struct catalog *catalog);
/* Gives a catalog that has its first members its topology profile and partition map. */
int catalog_lay_out(struct catalog *draft, struct error *err) MUST_CHECK;

#endif
