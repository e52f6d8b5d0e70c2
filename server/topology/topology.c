#include "server/topology/topology.h"

#include <string.h>

#include "server/topology/racks.h"
#include "server/topology/spread.h"
#include "tarn/base/text.h"

/* Two nodes mirror each other, up to this many drives of each in one blob. */
#define MIRROR_SHARDS_MAX 4

#define INLINE_BYTES_LIMIT (1 * MIB) /* one page of a record */
#define COPIES_BYTES_LIMIT (5 * GIB) /* one blob */

/* Best first. */
static const struct profile default_profiles[] = {{8, 4}, {6, 3}, {4, 2}, {3, 2}, {2, 2}, {2, 1}, {1, 1}};

struct topology topology_without_drives(const struct catalog *catalog)
{
    struct topology topology = {.node_count = (uint32_t)catalog->nodes.count};

    for (uint32_t i = 0; i < topology.node_count; i++) {
        topology.racks[i] = (uint8_t)rack_of(catalog, &catalog->nodes.items[i]);
        topology.labelled[i] = catalog->nodes.items[i].rack.size > 0;
    }
    return topology;
}

struct topology topology_of(const struct catalog *catalog)
{
    return topology_of_online(catalog, NULL);
}

struct topology topology_of_online(const struct catalog *catalog, const struct member_set *online)
{
    struct topology topology = topology_without_drives(catalog);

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
        topology.racks[used] = topology.racks[i];
        topology.labelled[used] = topology.labelled[i];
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

uint32_t topology_fit(const struct topology *topology, struct shard_limits limits)
{
    uint32_t held[NODES_MAX] = {0}, shards = 0;

    for (uint32_t i = 0; i < topology->node_count; i++) {
        uint32_t *in_rack = &held[topology->racks[i]];
        uint32_t more = MIN(MIN(topology->drives[i], limits.node), limits.rack - *in_rack);

        *in_rack += more;
        shards += more;
    }
    return shards;
}

static uint32_t shards_at_level(const struct topology *topology, uint32_t level)
{
    return topology_fit(topology, (struct shard_limits){level, UINT32_MAX});
}

bool topology_is_labelled(const struct topology *topology)
{
    for (uint32_t i = 0; i < topology->node_count; i++)
        if (topology->drives[i] > 0 && !topology->labelled[i])
            return false;
    return true;
}

/* A node with no label counts only for what it would hold anyway. Else, while a cluster is labelled, a third
 * of all data could set out for the one node that is left. */
uint32_t topology_rack_limit(const struct topology *topology, struct profile profile)
{
    uint32_t width = profile.k + profile.m, level = 1;

    if (profile.m == 0 || !memchr(topology->labelled, true, topology->node_count))
        return PROFILE_SHARDS_MAX;
    struct topology counted = *topology;
    while (level < width && shards_at_level(topology, level) < width)
        level++;
    for (uint32_t i = 0; i < counted.node_count; i++)
        if (!counted.labelled[i])
            counted.drives[i] = MIN(counted.drives[i], level);
    return topology_fit(&counted, (struct shard_limits){profile.m, profile.m}) >= width ? profile.m
                                                                                        : PROFILE_SHARDS_MAX;
}

uint32_t topology_width(const struct topology *topology, uint32_t m)
{
    uint32_t shards = shards_at_level(topology, topology_node_limit(topology->node_count, m));

    return MIN(shards, PROFILE_SHARDS_MAX);
}

/* With fewer than three racks, records do not outlast one, and no narrower profile is worth having. */
static bool profile_follows_racks(const struct topology *topology)
{
    return topology_is_labelled(topology) &&
           topology_fit(topology, (struct shard_limits){1, 1}) >= NODES_TO_SURVIVE_ONE;
}

/* A write needs m + 1 drives. */
static bool serves_without_any_rack(const struct topology *topology, struct profile profile)
{
    uint32_t drives[NODES_MAX] = {0}, largest = 0;

    for (uint32_t i = 0; i < topology->node_count; i++) {
        drives[topology->racks[i]] += topology->drives[i];
        largest = MAX(largest, drives[topology->racks[i]]);
    }
    return topology_rack_limit(topology, profile) == profile.m &&
           shards_at_level(topology, UINT32_MAX) - largest > profile.m;
}

struct profile topology_default_profile(const struct topology *topology)
{
    if (topology->node_count == 2) {
        uint32_t each = MIN(MIN(topology->drives[0], topology->drives[1]), MIRROR_SHARDS_MAX);

        if (each > 0)
            return (struct profile){each, each};
    }
    for (size_t i = 0; i < COUNT_OF(default_profiles); i++) {
        struct profile profile = default_profiles[i];

        if (profile.k + profile.m <= topology_width(topology, profile.m) &&
            (!profile_follows_racks(topology) || serves_without_any_rack(topology, profile)))
            return profile;
    }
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
