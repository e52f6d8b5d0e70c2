/* world.h - a catalog whose members are all online, with 1 TiB free on each drive. */
#ifndef TESTS_UNIT_TOPOLOGY_WORLD_H
#define TESTS_UNIT_TOPOLOGY_WORLD_H

#include "server/topology/placement.h"
#include "tests/unit/catalog/fixture.h"

struct world {
    struct catalog catalog;
    struct health health;
};

void world_init(struct world *world, struct shape shape);
void world_release(struct world *world);
struct placement_request request_for(struct profile profile, uint64_t bytes);

#endif
