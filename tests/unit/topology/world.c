#include "tests/unit/topology/world.h"

void world_release(struct world *world)
{
    health_release(&world->health);
    catalog_release(&world->catalog);
}

void world_init(struct world *world, struct shape shape)
{
    fixture_catalog(shape, &world->catalog);
    health_fit(&world->health, &world->catalog, 0);
    SCOPED(arena) arena = {0};
    struct health_report report = {0};
    for (size_t i = 0; i < world->catalog.drives.count; i++)
        *ARENA_PUSH(&arena, &report.drives) =
            (struct device_health){.id = world->catalog.drives.items[i].id, .free_bytes = TIB};
    for (size_t i = 0; i < world->catalog.stores.count; i++)
        *ARENA_PUSH(&arena, &report.stores) = (struct device_health){.id = world->catalog.stores.items[i].id};
    for (size_t i = 0; i < world->health.node_count; i++) {
        health_take_report(&world->health, world->health.nodes[i].id, &report, 0);
        world->health.nodes[i].responsive = true;
    }
}

struct placement_request request_for(struct profile profile, uint64_t bytes)
{
    return (struct placement_request){
        .profile = profile, .bytes = bytes, .id_limit = UINT32_MAX, .seed = fixture_below(UINT32_MAX)};
}
