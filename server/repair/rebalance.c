/* rebalance.c - evens out how full the drives are, as the least urgent part of a repair pass.
 *
 * Keys spread evenly over the shares, so when each node has evened out its own, the drives are even, and no
 * node needs another's figures. Every move narrows a gap, so none is ever undone. */
#include "server/repair/survey.h"

/* A drive is filled up once it lacks a tenth of its target, and four standard deviations. */
#define SHORTFALL_MIN 0.1
#define DEVIATIONS_MIN 4.0
/* Then it is filled to within this much. */
#define SHORTFALL_LEFT 0.02

static void add_excess(struct balance *balance, size_t drive, double bytes)
{
    balance->excess[drive] += bytes;
    balance->node_excess[balance->snapshot->drives[drive].node] += bytes;
}

struct balance balance_plan(struct topology_snapshot *snapshot, const struct survey *survey, bool eager)
{
    size_t count = snapshot->catalog->drives.count;
    struct balance balance = {.snapshot = snapshot,
                              .excess = ARENA_ARRAY(&snapshot->arena, double, count),
                              .target = ARENA_ARRAY(&snapshot->arena, double, count)};
    double held = 0, squares = 0, lacking = 0;
    bool uneven = false;

    for (size_t i = 0; i < count; i++)
        if (snapshot_drive_is_open(&snapshot->drives[i])) {
            held += (double)survey->findings.tallies[i].use.bytes;
            squares += survey->squares[i];
        }
    if (held <= 0)
        return balance;
    find_targets(snapshot, survey, held, balance.target);
    for (size_t i = 0; i < count; i++) {
        if (!snapshot_drive_is_open(&snapshot->drives[i]))
            continue;
        add_excess(&balance, i, (double)survey->findings.tallies[i].use.bytes - balance.target[i]);

        double shortfall = snapshot->drives[i].eligible ? MAX(-balance.excess[i], 0) : 0;
        double variance = squares * balance.target[i] / held;
        lacking += shortfall;
        uneven |= shortfall > balance.target[i] * SHORTFALL_MIN &&
                  (eager || shortfall * shortfall > DEVIATIONS_MIN * DEVIATIONS_MIN * variance);
    }
    balance.bytes = uneven ? (uint64_t)lacking : 0;
    return balance;
}

struct layout {
    size_t drives[PROFILE_SHARDS_MAX]; /* by shard: indexes in the snapshot */
    uint32_t width;
    uint8_t on_node[NODES_MAX], in_rack[NODES_MAX];
    uint32_t rack_limit;
    double shard_bytes;
};

static double fullness(const struct balance *balance, size_t drive, double more)
{
    return (balance->excess[drive] + more) / balance->target[drive];
}

static bool can_take(const struct balance *balance, const struct layout *layout, size_t to)
{
    if (!balance->snapshot->drives[to].eligible || balance->target[to] <= 0 ||
        fullness(balance, to, 0) > -SHORTFALL_LEFT)
        return false;
    for (uint32_t i = 0; i < layout->width; i++)
        if (layout->drives[i] == to)
            return false;
    return true;
}

/* Only some blobs let a shard change its node, so where that is wanted it goes before fullness. */
static bool is_better_giver(const struct balance *balance, size_t from, size_t other, size_t to)
{
    const struct snapshot_drive *drives = balance->snapshot->drives;
    bool node_lacks = balance->node_excess[drives[to].node] < 0;
    bool evens_nodes = node_lacks && balance->node_excess[drives[from].node] > 0;
    bool other_evens_nodes = node_lacks && balance->node_excess[drives[other].node] > 0;

    return evens_nodes != other_evens_nodes ? evens_nodes
                                            : fullness(balance, from, 0) > fullness(balance, other, 0);
}

static bool keeps_spread(const struct topology_snapshot *snapshot, const struct layout *layout,
                         uint32_t from_node, uint32_t to_node)
{
    uint32_t to_rack = snapshot_rack(snapshot, to_node);

    if (to_rack != snapshot_rack(snapshot, from_node) && layout->in_rack[to_rack] >= layout->rack_limit)
        return false;
    return from_node == to_node || layout->on_node[to_node] < layout->on_node[from_node];
}

static void count_shard(const struct topology_snapshot *snapshot, struct layout *layout, size_t drive,
                        int more)
{
    uint32_t node = snapshot->drives[drive].node, rack = snapshot_rack(snapshot, node);

    layout->on_node[node] = (uint8_t)(layout->on_node[node] + more);
    layout->in_rack[rack] = (uint8_t)(layout->in_rack[rack] + more);
}

/* The shard that is best given to `to`, or the blob's width. */
static uint32_t find_giver(const struct balance *balance, const struct layout *layout, size_t to,
                           const uint32_t *moves)
{
    const struct snapshot_drive *drives = balance->snapshot->drives;
    uint32_t best = layout->width;

    for (uint32_t i = 0; i < layout->width; i++) {
        size_t from = layout->drives[i];

        if (moves[i] != 0 || !keeps_spread(balance->snapshot, layout, drives[from].node, drives[to].node) ||
            balance->excess[from] <= 0 || balance->target[from] <= 0 ||
            fullness(balance, to, layout->shard_bytes) >= fullness(balance, from, 0))
            continue;
        if (best == layout->width || is_better_giver(balance, from, layout->drives[best], to))
            best = i;
    }
    return best;
}

uint64_t balance_blob(struct balance *balance, const struct blob *blob, const struct diagnosis *diagnosis,
                      uint32_t *moves)
{
    const struct topology_snapshot *snapshot = balance->snapshot;
    struct layout layout = {.width = blob_width(blob),
                            .rack_limit = diagnosis->rack_limit,
                            .shard_bytes = (double)diagnosis->shard_bytes};
    uint64_t moved = 0;

    if (balance->bytes == 0 || diagnosis->degraded || diagnosis->leaving ||
        diagnosis->urgency != URGENCY_NONE)
        return 0;
    for (uint32_t i = 0; i < layout.width; i++) {
        layout.drives[i] = (size_t)(snapshot_drive(snapshot, blob->shards[i].drive) - snapshot->drives);
        count_shard(snapshot, &layout, layout.drives[i], 1);
    }
    for (size_t to = 0; to < snapshot->catalog->drives.count; to++) {
        uint32_t shard =
            can_take(balance, &layout, to) ? find_giver(balance, &layout, to, moves) : layout.width;

        if (shard == layout.width)
            continue;
        add_excess(balance, layout.drives[shard], -layout.shard_bytes);
        add_excess(balance, to, layout.shard_bytes);
        count_shard(snapshot, &layout, layout.drives[shard], -1);
        count_shard(snapshot, &layout, to, 1);
        layout.drives[shard] = to;
        moves[shard] = snapshot->drives[to].id;
        moved += diagnosis->shard_bytes;
    }
    return moved;
}
