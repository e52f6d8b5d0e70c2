/* racks.h - which nodes fail together, and how much of a blob or a record one rack may hold. Pure.
 *
 * A rack is a limit on top of the even spread over nodes, not a second spread: a small rack takes more than
 * its share only where the loss of a large one could not be survived otherwise. A node with no label is a
 * rack of its own. The limits follow from the members, not from who is online. */
#ifndef SERVER_TOPOLOGY_RACKS_H
#define SERVER_TOPOLOGY_RACKS_H

#include "server/topology/member_set.h"

/* A rack goes by the index of its first node in the catalog. */
uint32_t rack_of(const struct catalog *catalog, const struct node_entry *node);
/* Changes with any node's label. 0 if none has one. */
uint64_t racks_fingerprint(const struct catalog *catalog);

/* The most replicas of a set that one rack should hold: a minority if the stores that are online allow that,
 * and else as few as they do. REPLICAS_MAX where racks do not count. */
uint32_t racks_replica_limit(const struct catalog *catalog, const struct member_set *online,
                             uint32_t replicas);

#endif
