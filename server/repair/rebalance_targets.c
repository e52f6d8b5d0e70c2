/* rebalance_targets.c - how much each drive should hold. Size alone does not say: a drive takes one shard of
 * a blob at most, and a node what an even spread gives it. So all are filled to one fraction, as far as those
 * bounds let them, and the fraction is found by bisection. */
#include "server/repair/survey.h"

#define BISECTIONS 60
#define ALL_NODES NODES_MAX

struct bounds {
    const struct topology_snapshot *snapshot;
    double drive_most;
    double node_least[NODES_MAX], node_most[NODES_MAX];
};

static struct bounds find_bounds(const struct topology_snapshot *snapshot, const struct survey *survey)
{
    struct bounds bounds = {.snapshot = snapshot};
    uint32_t open[NODES_MAX] = {0};
    uint32_t level = 1;

    for (size_t i = 0; i < snapshot->catalog->drives.count; i++)
        open[snapshot->drives[i].node] += snapshot_drive_is_open(&snapshot->drives[i]);
    for (uint32_t width = 1; width <= PROFILE_SHARDS_MAX; width++) {
        level += width_at_level(snapshot, open, level) < width;
        bounds.drive_most += survey->shard_bytes[width];
        for (size_t node = 0; node < NODES_MAX; node++) {
            bounds.node_least[node] += survey->shard_bytes[width] * MIN(open[node], level - 1);
            bounds.node_most[node] += survey->shard_bytes[width] * MIN(open[node], level);
        }
    }
    return bounds;
}

static double drive_load(const struct bounds *bounds, const struct snapshot_drive *drive, double fill)
{
    return snapshot_drive_is_open(drive) ? MIN(fill * (double)drive->total_bytes, bounds->drive_most) : 0;
}

static void node_loads(const struct bounds *bounds, double fill, double loads[NODES_MAX])
{
    const struct topology_snapshot *snapshot = bounds->snapshot;

    for (size_t node = 0; node < NODES_MAX; node++)
        loads[node] = 0;
    for (size_t i = 0; i < snapshot->catalog->drives.count; i++)
        loads[snapshot->drives[i].node] += drive_load(bounds, &snapshot->drives[i], fill);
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

void find_targets(const struct topology_snapshot *snapshot, const struct survey *survey, double held,
                  double *targets)
{
    struct bounds bounds = find_bounds(snapshot, survey);
    double loads[NODES_MAX], fills[NODES_MAX] = {0};

    node_loads(&bounds, fill_for(&bounds, ALL_NODES, held), loads);
    for (size_t node = 0; node < snapshot->catalog->nodes.count; node++)
        fills[node] = fill_for(&bounds, node, bounded(&bounds, node, loads[node]));
    for (size_t i = 0; i < snapshot->catalog->drives.count; i++)
        targets[i] = drive_load(&bounds, &snapshot->drives[i], fills[snapshot->drives[i].node]);
}
