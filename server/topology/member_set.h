/* member_set.h - who is online at one moment. Pure. */
#ifndef SERVER_TOPOLOGY_MEMBER_SET_H
#define SERVER_TOPOLOGY_MEMBER_SET_H

#include "tarn/catalog.h"

/* The ids of the nodes, drives and stores that are online, ascending. Zero-initialise it. */
struct member_set {
    VECTOR(uint32_t) ids;
};

void member_set_release(struct member_set *online);
/* In any order. */
void member_set_add(struct member_set *online, uint32_t id);
/* With no `online`, everyone is. */
bool member_set_has(const struct member_set *online, uint32_t id);
bool member_set_has_majority(const struct member_set *online, const struct replica_set *set);
/* A majority of every partition, and of both sets of one that moves. */
bool member_set_has_every_quorum(const struct member_set *online, const struct partition_map *map);

#endif
