/* member_set.h - who is online at one moment. Pure. */
#ifndef SERVER_TOPOLOGY_MEMBER_SET_H
#define SERVER_TOPOLOGY_MEMBER_SET_H

#include "tarn/catalog.h"

/* The ids of the nodes, drives and stores that are online, ascending. Zero-initialise it. */
struct presence {
    VECTOR(uint32_t) ids;
};

void presence_release(struct presence *presence);
/* In any order. */
void presence_add(struct presence *presence, uint32_t id);
/* With no `presence`, everyone is. */
bool is_present(const struct presence *presence, uint32_t id);
bool presence_has_majority(const struct presence *presence, const struct replica_set *set);
/* A majority of every partition, and of both sets of one that moves. */
bool presence_has_every_quorum(const struct presence *presence, const struct partition_map *map);

#endif
