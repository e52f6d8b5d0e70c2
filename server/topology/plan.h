/* plan.h - where the partitions should be, given the members. Pure. */
#ifndef SERVER_TOPOLOGY_PLAN_H
#define SERVER_TOPOLOGY_PLAN_H

#include "server/topology/member_set.h"
#include "tarn/topology.h"

/* Neither it, its drive nor its node is lost or leaving. */
bool store_is_usable(const struct catalog *catalog, const struct device_entry *store);

/* Whether the default profile should now follow the topology: not before the drives that it needs take
 * writes. */
bool plan_profile_is_due(const struct catalog *catalog, const struct member_set *online);

/* The R that the members call for. A member that is merely away does not lower it. */
uint32_t plan_replicas(const struct catalog *catalog);
/* Whether doing without the stores that are offline would put more replicas in one rack. */
bool plan_would_crowd_racks(const struct catalog *catalog, const struct member_set *online);
/* How many replicas of one partition can be kept apart, counting the stores that tarn may still make. */
uint32_t plan_domains(const struct catalog *catalog, const struct member_set *online);
/* The fewest replicas that survive what the partitions do now. */
uint32_t plan_replicas_required(const struct catalog *catalog);

/* How many stores a new single node needs on its drives, for its records to survive `failures`. */
uint32_t plan_first_drive_stores(size_t meta_count, size_t drive_count, uint32_t failures);
/* Whether tarn should make one more store on a drive of this node. */
bool plan_wants_store(const struct catalog *catalog, uint32_t node);
/* Whether that drive may take it. If `online` is NULL, every drive counts as online. */
bool plan_drive_is_spare(const struct catalog *catalog, const struct member_set *online,
                         const struct device_entry *drive);
/* Some node that is online wants a store, and has a drive for it. */
bool plan_awaits_store(const struct catalog *catalog, const struct member_set *online);

/* Fills `wanted`, index for index with the map, starting from where the partitions are or are moving to, and
 * returns how many differ from that. Sets lie on distinct nodes, within the limit for racks, evenly, with as
 * few moves as that takes. Only stores that are online join; a member for which there is no substitute stays.
 */
uint32_t plan_partitions(const struct catalog *catalog, const struct member_set *online,
                         struct replica_set *wanted);
bool replica_sets_equal(const struct replica_set *a, const struct replica_set *b);

struct partition_status plan_status(const struct catalog *catalog, const struct member_set *online);

#endif
