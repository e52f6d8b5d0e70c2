#include "server/topology/topology.h"

#include "tarn/base/text.h"
#include <string.h>

/* Two nodes mirror each other, up to this many drives of each in one blob. */
#define MIRROR_SHARDS_MAX 4

#define INLINE_BYTES_LIMIT (1 * MIB) /* one page of a record */
#define COPIES_BYTES_LIMIT (5 * GIB) /* one blob */

/* Best first. */
static const struct profile default_profiles[] = {{8, 4}, {6, 3}, {4, 2}, {3, 2}, {2, 2}, {2, 1}, {1, 1}};

struct topology topology_of(const struct catalog *catalog)
{
    return topology_of_online(catalog, NULL);
}

struct topology topology_of_online(const struct catalog *catalog, const struct member_set *online)
{
    struct topology topology = {.node_count = (uint32_t)catalog->nodes.count};

    for (size_t i = 0; i < catalog->drives.count; i++) {
        const struct device_entry *drive = &catalog->drives.items[i];
        const struct node_entry *node = catalog_node(catalog, drive->node);

        if (node && node->state == MEMBER_ACTIVE && drive->state == MEMBER_ACTIVE &&
            member_set_has(online, drive->id))
            topology.drives[node - catalog->nodes.items]++;
    }
    uint32_t used = 0;
    for (uint32_t i = 0; i < topology.node_count; i++) {
        uint32_t drives = topology.drives[i];

        topology.drives[i] = 0;
        if (drives > 0)
            topology.drives[used++] = drives;
    }
    topology.node_count = used;
    return topology;
}

uint32_t topology_node_limit(uint32_t node_count, uint32_t m)
{
    return node_count >= NODES_TO_SURVIVE_ONE && m > 0 ? m : PROFILE_SHARDS_MAX;
}

static uint32_t shards_at_level(const struct topology *topology, uint32_t level)
{
    uint32_t shards = 0;

    for (uint32_t i = 0; i < topology->node_count; i++)
        shards += MIN(topology->drives[i], level);
    return shards;
}

uint32_t topology_width(const struct topology *topology, uint32_t m)
{
    uint32_t shards = shards_at_level(topology, topology_node_limit(topology->node_count, m));

    return MIN(shards, PROFILE_SHARDS_MAX);
}

struct profile topology_default_profile(const struct topology *topology)
{
    if (topology->node_count == 2) {
        uint32_t each = MIN(MIN(topology->drives[0], topology->drives[1]), MIRROR_SHARDS_MAX);

        if (each > 0)
            return (struct profile){each, each};
    }
    for (size_t i = 0; i < COUNT_OF(default_profiles); i++)
        if (default_profiles[i].k + default_profiles[i].m <= topology_width(topology, default_profiles[i].m))
            return default_profiles[i];
    return (struct profile){1, 0};
}

int topology_check_profile(const struct topology *topology, struct profile profile, struct error *err)
{
    uint32_t drives = shards_at_level(topology, UINT32_MAX);
    struct profile fitting = topology_default_profile(topology);

    if (profile.k == 0 || profile.k > PROFILE_SHARDS_MAX || profile.m > PROFILE_SHARDS_MAX - profile.k)
        return error_set(err, ERR_INVALID,
                         "profile %u+%u is out of range: K is at least 1, and K+M at most %d", profile.k,
                         profile.m, PROFILE_SHARDS_MAX);
    if (profile.k + profile.m > drives)
        return error_set(err, ERR_INVALID,
                         "profile %u+%u needs %u drives, but there are %u: add drives, or choose a profile "
                         "that fits, such as %u+%u",
                         profile.k, profile.m, profile.k + profile.m, drives, fitting.k, fitting.m);
    if (profile.k + profile.m > topology_width(topology, profile.m))
        return error_set(err, ERR_INVALID,
                         "profile %u+%u would put more than %u shards on one of the %u nodes, and so not "
                         "survive its loss: choose a profile that fits, such as %u+%u",
                         profile.k, profile.m, profile.m, topology->node_count, fitting.k, fitting.m);
    return 0;
}

int catalog_check_storage(const struct catalog *catalog, const struct storage_settings *settings,
                          struct error *err)
{
    if (settings->has_inline_max && settings->inline_max > INLINE_BYTES_LIMIT)
        return error_set(err, ERR_INVALID, "inline-max is %s, but may be at most %s",
                         text_size(settings->inline_max).text, text_size(INLINE_BYTES_LIMIT).text);
    if (settings->has_copies_max && settings->copies_max > COPIES_BYTES_LIMIT)
        return error_set(err, ERR_INVALID, "copies-max is %s, but may be at most %s",
                         text_size(settings->copies_max).text, text_size(COPIES_BYTES_LIMIT).text);
    if (settings->profile.k == 0)
        return 0;
    struct topology topology = topology_of(catalog);
    return topology_check_profile(&topology, settings->profile, err);
}

struct profile catalog_coming_profile(const struct catalog *catalog)
{
    struct topology topology = topology_of(catalog);

    return catalog->defaults.profile.k > 0 ? catalog->defaults.profile : topology_default_profile(&topology);
}

/* In an even spread every node holds `level` shards, or as many as it has drives, and any `extra` of the
 * nodes that have more drives hold one more. */
struct spread {
    uint32_t level, extra;
};

static struct spread even_spread(const struct topology *topology, struct profile profile)
{
    uint32_t width = profile.k + profile.m;
    uint32_t level = 0;

    while (level < width && shards_at_level(topology, level + 1) <= width)
        level++;
    return (struct spread){level, width - shards_at_level(topology, level)};
}

static uint32_t shards_lost(const struct topology *topology, struct spread spread, const uint32_t *lost)
{
    uint32_t certain = 0, possible = 0;

    for (uint32_t i = 0; i < topology->node_count; i++) {
        certain += MIN(lost[i], spread.level);
        possible += lost[i] > spread.level;
    }
    return certain + MIN(possible, spread.extra);
}

uint32_t topology_shards_lost(const struct topology *topology, struct profile profile, const uint32_t *lost)
{
    return shards_lost(topology, even_spread(topology, profile), lost);
}

/* Loses the node that costs the most shards; of equals, the one that leaves the extra shards to others. */
static bool lose_worst_node(const struct topology *topology, struct spread spread, uint32_t *lost)
{
    uint32_t worst = NODES_MAX, worst_score = 0;

    for (uint32_t i = 0; i < topology->node_count; i++) {
        uint32_t before = lost[i];

        if (before >= topology->drives[i])
            continue;
        lost[i] = topology->drives[i];
        uint32_t certain = MIN(lost[i], spread.level) - MIN(before, spread.level);
        uint32_t score = shards_lost(topology, spread, lost) * (PROFILE_SHARDS_MAX + 1) + certain;
        lost[i] = before;
        if (worst == NODES_MAX || score > worst_score) {
            worst = i;
            worst_score = score;
        }
    }
    if (worst == NODES_MAX)
        return false;
    lost[worst] = topology->drives[worst];
    return true;
}

int topology_nodes_survived(const struct topology *topology, struct profile profile, const uint32_t *lost)
{
    struct spread spread = even_spread(topology, profile);
    uint32_t more_lost[NODES_MAX];
    int survived = -1;

    memcpy(more_lost, lost, topology->node_count * sizeof *lost);
    while (shards_lost(topology, spread, more_lost) <= profile.m) {
        survived++;
        if (!lose_worst_node(topology, spread, more_lost))
            break;
    }
    return survived;
}

/* Two replicas keep serving through no more failures than one does, but no single failure destroys them. */
uint32_t topology_replicas(uint32_t failures, size_t domains)
{
    uint32_t replicas = (uint32_t)MIN(MIN(2 * failures + 1, REPLICAS_MAX), domains);

    return replicas == 4 ? 3 : replicas;
}

uint32_t catalog_failures_survived(const struct catalog *catalog)
{
    const uint32_t none_lost[NODES_MAX] = {0};
    struct topology topology = topology_of(catalog);
    struct profile profile = catalog_storage_rules(catalog, NULL).profile;

    if (topology.node_count < NODES_TO_SURVIVE_ONE)
        return profile.m;
    return (uint32_t)topology_nodes_survived(&topology, profile, none_lost);
}
