/* rebalance_targets.c - how much each drive should hold. Size alone does not say: a drive takes one shard of
 * a blob at most, a node what an even spread gives it, and a rack its limit. So all are filled to one
 * fraction, as far as those bounds let them, and the fraction is found by bisection. */
#include "server/repair/survey.h"
#include "server/topology/spread.h"

#define BISECTIONS 60

struct bounds {
    const struct topology_snapshot *snapshot;
    double drive_most;
    double node_least[NODES_MAX], node_most[NODES_MAX], rack_most;
    double rack_fill_most[NODES_MAX]; /* at which a rack holds that */
};

/* Whose load is meant: one node's drives, or the nodes of one rack or of all, within their bounds. */
struct scope {
    enum {
        OF_NODE,
        OF_RACK,
        OF_ALL
    } kind;
    uint32_t index;
};

static void add_bounds(struct bounds *bounds, const struct topology *open, uint32_t width,
                       uint32_t rack_limit, double shard_bytes)
{
    struct spread spread = even_spread(open, width, rack_limit);

    bounds->drive_most += shard_bytes;
    bounds->rack_most += shard_bytes * MIN(width, rack_limit);
    for (uint32_t node = 0; node < open->node_count; node++) {
        bounds->node_least[node] += shard_bytes * spread_least(open, &spread, node);
        bounds->node_most[node] += shard_bytes * spread_most(open, &spread, node);
    }
}

static struct bounds find_bounds(const struct topology_snapshot *snapshot, const struct survey *survey)
{
    struct bounds bounds = {.snapshot = snapshot};
    struct topology open = topology_without_drives(snapshot->catalog);

    for (size_t i = 0; i < snapshot->catalog->drives.count; i++)
        open.drives[snapshot->drives[i].node] += snapshot_drive_is_open(&snapshot->drives[i]);
    for (uint32_t width = 1; width <= PROFILE_SHARDS_MAX; width++)
        for (uint32_t limit = 1; limit <= PROFILE_SHARDS_MAX; limit++)
            if (survey->shard_bytes[width][limit] > 0)
                add_bounds(&bounds, &open, width, limit, survey->shard_bytes[width][limit]);
    for (size_t rack = 0; rack < NODES_MAX; rack++)
        bounds.rack_fill_most[rack] = 1;
    return bounds;
}

static double drive_load(const struct bounds *bounds, const struct snapshot_drive *drive, double fill)
{
    return snapshot_drive_is_open(drive) ? MIN(fill * (double)drive->total_bytes, bounds->drive_most) : 0;
}

static void node_loads(const struct bounds *bounds, double fill, bool within_racks, double loads[NODES_MAX])
{
    const struct topology_snapshot *snapshot = bounds->snapshot;

    for (size_t node = 0; node < NODES_MAX; node++)
        loads[node] = 0;
    for (size_t i = 0; i < snapshot->catalog->drives.count; i++) {
        const struct snapshot_drive *drive = &snapshot->drives[i];
        double most = within_racks ? bounds->rack_fill_most[snapshot_rack(snapshot, drive->node)] : 1;

        loads[drive->node] += drive_load(bounds, drive, MIN(fill, most));
    }
}

static double bounded(const struct bounds *bounds, size_t node, double load)
{
    return MIN(MAX(load, bounds->node_least[node]), bounds->node_most[node]);
}

static double load_at(const struct bounds *bounds, struct scope scope, double fill)
{
    double loads[NODES_MAX], total = 0;

    node_loads(bounds, fill, scope.kind == OF_ALL, loads);
    if (scope.kind == OF_NODE)
        return loads[scope.index];
    for (uint32_t i = 0; i < bounds->snapshot->catalog->nodes.count; i++)
        if (scope.kind == OF_ALL || snapshot_rack(bounds->snapshot, i) == scope.index)
            total += bounded(bounds, i, loads[i]);
    return total;
}

/* A fraction of 1 fills a drive with this node's share alone, so none is higher. */
static double fill_for(const struct bounds *bounds, struct scope scope, double load)
{
    double low = 0, high = 1;

    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;

        *(load_at(bounds, scope, middle) < load ? &low : &high) = middle;
    }
    return high;
}

void find_targets(const struct topology_snapshot *snapshot, const struct survey *survey, double held,
                  double *targets)
{
    struct bounds bounds = find_bounds(snapshot, survey);
    double loads[NODES_MAX], fills[NODES_MAX] = {0};

    for (uint32_t node = 0; node < snapshot->catalog->nodes.count; node++)
        if (snapshot->layout.labelled[node] && snapshot_rack(snapshot, node) == node)
            bounds.rack_fill_most[node] = fill_for(&bounds, (struct scope){OF_RACK, node}, bounds.rack_most);
    node_loads(&bounds, fill_for(&bounds, (struct scope){OF_ALL, 0}, held), true, loads);
    for (uint32_t node = 0; node < snapshot->catalog->nodes.count; node++)
        fills[node] = fill_for(&bounds, (struct scope){OF_NODE, node}, bounded(&bounds, node, loads[node]));
    for (size_t i = 0; i < snapshot->catalog->drives.count; i++)
        targets[i] = drive_load(&bounds, &snapshot->drives[i], fills[snapshot->drives[i].node]);
}
