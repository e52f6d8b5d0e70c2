/* member_set.h - a set of nodes, drives and stores: mostly those that are online at one moment. Pure. */
#ifndef SERVER_TOPOLOGY_MEMBER_SET_H
#define SERVER_TOPOLOGY_MEMBER_SET_H

#include "tarn/catalog.h"

/* Their ids, ascending. Zero-initialise it. */
struct member_set {
    VECTOR(uint32_t) ids;
};

void member_set_release(struct member_set *members);
/* In any order. */
void member_set_add(struct member_set *members, uint32_t id);
/* A set that is NULL has every member. */
bool member_set_has(const struct member_set *members, uint32_t id);
bool member_set_has_majority(const struct member_set *members, const struct replica_set *set);
/* How many partitions have no majority of their present stores in it. */
uint32_t member_set_majorities_lacking(const struct member_set *members, const struct partition_map *map);
/* A majority of every partition, and of both sets of one that moves. */
bool member_set_has_every_quorum(const struct member_set *members, const struct partition_map *map);

#endif
