#include "server/topology/spread.h"

#include <string.h>

struct spread even_spread(const struct topology *topology, uint32_t width, uint32_t rack_limit)
{
    struct spread spread = {0};

    while (spread.top_level < width &&
           topology_fit(topology, (struct shard_limits){spread.top_level + 1, rack_limit}) <= width)
        spread.top_level++;
    spread.extra = width - topology_fit(topology, (struct shard_limits){spread.top_level, rack_limit});
    for (uint32_t level = 0; level <= spread.top_level; level++) {
        uint32_t held[NODES_MAX] = {0};

        for (uint32_t i = 0; i < topology->node_count; i++)
            held[topology->racks[i]] += MIN(topology->drives[i], level);
        for (uint32_t rack = 0; rack < NODES_MAX; rack++)
            if (held[rack] <= rack_limit) {
                spread.level[rack] = level;
                spread.room[rack] = rack_limit - held[rack];
            }
    }
    return spread;
}

uint32_t spread_least(const struct topology *topology, const struct spread *spread, uint32_t node)
{
    return MIN(topology->drives[node], spread->level[topology->racks[node]]);
}

uint32_t spread_most(const struct topology *topology, const struct spread *spread, uint32_t node)
{
    uint32_t rack = topology->racks[node];
    bool may_rise = spread->room[rack] > 0 && (spread->level[rack] < spread->top_level || spread->extra > 0);

    return MIN(topology->drives[node], spread->level[rack] + may_rise);
}

struct loss {
    uint32_t most;    /* shards, if those that are one more lie badly */
    uint32_t certain; /* wherever they lie */
};

static struct loss shards_lost(const struct topology *topology, const struct spread *spread,
                               const uint32_t *lost)
{
    uint32_t above[NODES_MAX] = {0};
    uint32_t certain = 0, below_top = 0, at_top = 0;

    for (uint32_t i = 0; i < topology->node_count; i++) {
        uint32_t rack = topology->racks[i];

        certain += MIN(lost[i], spread->level[rack]);
        if (lost[i] > spread->level[rack] && above[rack]++ < spread->room[rack])
            ++*(spread->level[rack] < spread->top_level ? &below_top : &at_top);
    }
    return (struct loss){certain + below_top + MIN(at_top, spread->extra), certain};
}

static struct spread spread_of(const struct topology *topology, struct profile profile)
{
    return even_spread(topology, profile.k + profile.m, topology_rack_limit(topology, profile));
}

uint32_t topology_shards_lost(const struct topology *topology, struct profile profile, const uint32_t *lost)
{
    struct spread spread = spread_of(topology, profile);

    return shards_lost(topology, &spread, lost).most;
}

static void lose_domain(const struct topology *topology, bool whole_rack, uint32_t node, uint32_t *lost)
{
    for (uint32_t i = 0; i < topology->node_count; i++)
        if (i == node || (whole_rack && topology->racks[i] == topology->racks[node]))
            lost[i] = topology->drives[i];
}

/* Loses the node or rack that costs the most shards; of equals, the one that leaves the extra shards to
 * others. */
static bool lose_worst(const struct topology *topology, const struct spread *spread, bool whole_rack,
                       uint32_t *lost)
{
    uint32_t worst = NODES_MAX, worst_score = 0;

    for (uint32_t i = 0; i < topology->node_count; i++) {
        uint32_t tried[NODES_MAX];

        if (lost[i] >= topology->drives[i])
            continue;
        memcpy(tried, lost, topology->node_count * sizeof *lost);
        lose_domain(topology, whole_rack, i, tried);
        struct loss loss = shards_lost(topology, spread, tried);
        uint32_t score = loss.most * (PROFILE_SHARDS_MAX + 1) + loss.certain;
        if (worst == NODES_MAX || score > worst_score) {
            worst = i;
            worst_score = score;
        }
    }
    if (worst == NODES_MAX)
        return false;
    lose_domain(topology, whole_rack, worst, lost);
    return true;
}

static int domains_survived(const struct topology *topology, struct profile profile, bool whole_racks,
                            const uint32_t *lost)
{
    struct spread spread = spread_of(topology, profile);
    uint32_t more_lost[NODES_MAX];
    int survived = -1;

    memcpy(more_lost, lost, topology->node_count * sizeof *lost);
    while (shards_lost(topology, &spread, more_lost).most <= profile.m) {
        survived++;
        if (!lose_worst(topology, &spread, whole_racks, more_lost))
            break;
    }
    return survived;
}

int topology_nodes_survived(const struct topology *topology, struct profile profile, const uint32_t *lost)
{
    return domains_survived(topology, profile, false, lost);
}

int topology_racks_survived(const struct topology *topology, struct profile profile, const uint32_t *lost)
{
    return domains_survived(topology, profile, true, lost);
}
