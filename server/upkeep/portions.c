/* portions.c - how much each drive should hold. Size alone does not say: a drive takes one shard of a blob at
 * most, and a node what an even spread gives it. So all are filled to one fraction, as far as those bounds
 * let them, and the fraction is found by bisection. */
#include "server/upkeep/survey.h"

#define BISECTIONS 60
#define ALL_NODES NODES_MAX

struct bounds {
    const struct terrain *terrain;
    double drive_most;
    double node_least[NODES_MAX], node_most[NODES_MAX];
};

static struct bounds find_bounds(const struct terrain *terrain, const struct survey *survey)
{
    struct bounds bounds = {.terrain = terrain};
    uint32_t open[NODES_MAX] = {0};
    uint32_t level = 1;

    for (size_t i = 0; i < terrain->catalog->drives.count; i++)
        open[terrain->drives[i].node] += terrain_drive_is_open(&terrain->drives[i]);
    for (uint32_t width = 1; width <= PROFILE_SHARDS_MAX; width++) {
        level += width_at_level(terrain, open, level) < width;
        bounds.drive_most += survey->shard_bytes[width];
        for (size_t node = 0; node < NODES_MAX; node++) {
            bounds.node_least[node] += survey->shard_bytes[width] * MIN(open[node], level - 1);
            bounds.node_most[node] += survey->shard_bytes[width] * MIN(open[node], level);
        }
    }
    return bounds;
}

static double drive_load(const struct bounds *bounds, const struct terrain_drive *drive, double fill)
{
    return terrain_drive_is_open(drive) ? MIN(fill * (double)drive->total_bytes, bounds->drive_most) : 0;
}

static void node_loads(const struct bounds *bounds, double fill, double loads[NODES_MAX])
{
    const struct terrain *terrain = bounds->terrain;

    for (size_t node = 0; node < NODES_MAX; node++)
        loads[node] = 0;
    for (size_t i = 0; i < terrain->catalog->drives.count; i++)
        loads[terrain->drives[i].node] += drive_load(bounds, &terrain->drives[i], fill);
}

static double bounded(const struct bounds *bounds, size_t node, double load)
{
    return MIN(MAX(load, bounds->node_least[node]), bounds->node_most[node]);
}

/* Of one node's drives, or of all nodes within their bounds. */
static double load_at(const struct bounds *bounds, size_t node, double fill)
{
    double loads[NODES_MAX], total = 0;

    node_loads(bounds, fill, loads);
    if (node != ALL_NODES)
        return loads[node];
    for (size_t i = 0; i < NODES_MAX; i++)
        total += bounded(bounds, i, loads[i]);
    return total;
}

/* A fraction of 1 fills a drive with this node's share alone, so none is higher. */
static double fill_for(const struct bounds *bounds, size_t node, double load)
{
    double low = 0, high = 1;

    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;

        *(load_at(bounds, node, middle) < load ? &low : &high) = middle;
    }
    return high;
}

void portions_deal(const struct terrain *terrain, const struct survey *survey, double held, double *portions)
{
    struct bounds bounds = find_bounds(terrain, survey);
    double loads[NODES_MAX], fills[NODES_MAX] = {0};

    node_loads(&bounds, fill_for(&bounds, ALL_NODES, held), loads);
    for (size_t node = 0; node < terrain->catalog->nodes.count; node++)
        fills[node] = fill_for(&bounds, node, bounded(&bounds, node, loads[node]));
    for (size_t i = 0; i < terrain->catalog->drives.count; i++)
        portions[i] = drive_load(&bounds, &terrain->drives[i], fills[terrain->drives[i].node]);
}
