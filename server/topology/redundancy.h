/* redundancy.h - whether the members that are left still survive what they did. Pure. */
#ifndef SERVER_TOPOLOGY_REDUNDANCY_H
#define SERVER_TOPOLOGY_REDUNDANCY_H

#include "server/topology/topology.h"

/* What the members allowed before an edit. */
struct redundancy {
    struct topology topology;
    uint32_t replicas, domains;
};

struct redundancy redundancy_of(const struct catalog *catalog);
/* Ends an edit of the members: refuses it, or returns 1. */
int redundancy_check(const struct catalog *draft, const struct redundancy *before, bool shrinks,
                     struct error *err) MUST_CHECK;
/* The same for the drives that are online, after `leaving` has begun to drain. */
int redundancy_check_online(const struct catalog *draft, uint32_t leaving, const struct member_set *online,
                            struct error *err) MUST_CHECK;
/* Whether the partitions of the stores that are offline can move elsewhere. The error says what to add. */
int redundancy_check_replaceable(const struct catalog *catalog, const struct member_set *online,
                                 struct error *err) MUST_CHECK;

#endif
