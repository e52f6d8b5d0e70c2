#include "server/topology/redundancy.h"
#include "server/topology/plan.h"

struct redundancy redundancy_of(const struct catalog *catalog)
{
    return (struct redundancy){topology_of(catalog), plan_replicas_required(catalog),
                               plan_domains(catalog, NULL)};
}

/* One that did not fit before cannot be held against this step. */
static int check_profile(const struct redundancy *before, const struct topology *after,
                         struct profile profile, struct error *err)
{
    if (profile.k == 0 || topology_check_profile(&before->topology, profile, err) < 0)
        return 0;
    return topology_check_profile(after, profile, err);
}

static int check_profiles(const struct catalog *draft, const struct redundancy *before,
                          const struct topology *after, struct error *err)
{
    if (check_profile(before, after, draft->defaults.profile, err) < 0)
        return error_wrap(err, "the server's --profile would no longer fit");
    for (size_t i = 0; i < draft->buckets.count; i++)
        if (check_profile(before, after, draft->buckets.items[i]->storage.profile, err) < 0)
            return error_wrap(err, "the profile of bucket '%.*s' would no longer fit",
                              SLICE_ARGS(draft->buckets.items[i]->name));
    return 0;
}

static bool loses_rack_limit(const struct redundancy *before, const struct topology *after,
                             struct profile profile)
{
    return profile.k > 0 &&
           topology_rack_limit(after, profile) > topology_rack_limit(&before->topology, profile);
}

static int check_racks(const struct catalog *draft, const struct redundancy *before,
                       const struct topology *after, struct error *err)
{
    struct profile profile = catalog_storage_rules(draft, NULL).profile;

    for (size_t i = 0; i < draft->buckets.count && !loses_rack_limit(before, after, profile); i++)
        profile = draft->buckets.items[i]->storage.profile;
    if (loses_rack_limit(before, after, profile))
        return error_set(err, ERR_CONFLICT,
                         "blobs at %u+%u would no longer survive the loss of a rack: add drives to this rack "
                         "first, or give racks up by starting every node with '--rack none'",
                         profile.k, profile.m);
    return 0;
}

static int check_shrinking(const struct catalog *draft, const struct redundancy *before,
                           const struct topology *after, struct error *err)
{
    struct profile old = draft->topology_profile, next = topology_default_profile(after);
    uint32_t domains = plan_domains(draft, NULL);

    if (after->node_count < MIN(before->topology.node_count, NODES_TO_SURVIVE_ONE))
        return error_set(
            err, ERR_CONFLICT,
            "only %u of %u nodes with drives would be left, too few to survive what they do now: "
            "add another first",
            after->node_count, before->topology.node_count);
    if (check_racks(draft, before, after, err) < 0)
        return err->code;
    if (draft->defaults.profile.k == 0 && (next.m < old.m || next.k + next.m < old.k + old.m))
        return error_set(err, ERR_CONFLICT,
                         "the drives that would be left fit only %u+%u, not the present profile %u+%u: add "
                         "others first",
                         next.k, next.m, old.k, old.m);
    if (domains < MIN(before->replicas, before->domains))
        return error_set(
            err, ERR_CONFLICT,
            "each record needs %u stores that fail apart, and only %u would be left: add another "
            "first",
            before->replicas, domains);
    return 0;
}

int redundancy_check(const struct catalog *draft, const struct redundancy *before, bool shrinks,
                     struct error *err)
{
    if (draft->nodes.count > NODES_MAX)
        return error_set(err, ERR_TOO_LARGE, "a cluster may have at most %d nodes", NODES_MAX);

    struct topology after = topology_of(draft);

    if ((shrinks && check_shrinking(draft, before, &after, err) < 0) ||
        check_profiles(draft, before, &after, err) < 0) {
        err->code = ERR_CONFLICT;
        return error_wrap(err, "refused, as the cluster would survive fewer failures");
    }
    return 1;
}

/* A drive that is offline adds redundancy only on paper, so one that works is not traded for it. */
int redundancy_check_online(const struct catalog *draft, uint32_t leaving, const struct member_set *online,
                            struct error *err)
{
    struct topology left = topology_of_online(draft, online);
    struct profile profile = catalog_storage_rules(draft, NULL).profile;
    bool gives_up_room = false;

    for (size_t i = 0; i < draft->drives.count; i++)
        gives_up_room |= device_is_part_of(&draft->drives.items[i], leaving) &&
                         member_set_has(online, draft->drives.items[i].id);
    if (gives_up_room && topology_width(&left, profile.m) < profile.k + profile.m)
        return error_set(err, ERR_CONFLICT,
                         "refused, as the cluster would survive fewer failures: the drives that would be "
                         "left online do not fit %u+%u; bring back or replace those that are offline first",
                         profile.k, profile.m);
    return 1;
}

int redundancy_check_replaceable(const struct catalog *catalog, const struct member_set *online,
                                 struct error *err)
{
    uint32_t domains = plan_domains(catalog, online), replicas = plan_replicas(catalog);
    uint32_t stuck = member_set_majorities_lacking(online, &catalog->map);

    if (stuck > 0)
        return error_set(err, ERR_UNAVAILABLE,
                         "%u partitions have no majority of their stores: bring those back, or see "
                         "'tarn partitions reform'",
                         stuck);
    if (domains < replicas)
        return error_set(
            err, ERR_NO_SPACE,
            "each record needs %u stores that fail apart, and only %u are left: replace the lost "
            "one with 'tarn store replace', or add a %s",
            replicas, domains, catalog->nodes.count > 1 ? "node" : "drive");
    return 0;
}
