/* membership.c - the edits that add, drain and remove members, and the promises that they must keep. */
#include <string.h>

#include "server/node/state.h"
#include "server/topology/topology.h"
#include "tarn/members.h"

/* ---- Promises ---- */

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
        return error_wrap(err, "refused, as the promised tolerance would not hold");
    }
    return 1;
}

/* ---- Draining and removing ---- */

static enum member_state *state_of(const struct catalog *catalog, uint32_t id, struct error *err)
{
    struct node_entry *node = catalog_node(catalog, id);
    struct device_entry *device = catalog_drive(catalog, id);

    if (node)
        return &node->state;
    if (device || (device = catalog_store(catalog, id)))
        return &device->state;
    error_set(err, ERR_NOT_FOUND, "the cluster has no member %u", id);
    return NULL;
}

static bool is_part_of(const struct device_entry *drive, uint32_t member)
{
    return drive->id == member || drive->node == member;
}

static void set_closed(struct catalog *draft, uint32_t member, bool closed)
{
    for (size_t i = 0; i < draft->drives.count; i++)
        if (is_part_of(&draft->drives.items[i], member))
            draft->drives.items[i].closed = closed;
}

bool catalog_has_open_drive(const struct catalog *catalog, uint32_t id)
{
    for (size_t i = 0; i < catalog->drives.count; i++)
        if (is_part_of(&catalog->drives.items[i], id) && !catalog->drives.items[i].closed)
            return true;
    return false;
}

/* A drive that is offline keeps the promise only on paper, so one that works is not traded for it. */
static int check_online_rest(const struct catalog *draft, uint32_t leaving, const struct member_set *online,
                             struct error *err)
{
    struct topology left = topology_of_online(draft, online);
    struct profile profile = catalog_storage_rules(draft, NULL).profile;
    bool gives_up_room = false;

    for (size_t i = 0; i < draft->drives.count; i++)
        gives_up_room |=
            is_part_of(&draft->drives.items[i], leaving) && member_set_has(online, draft->drives.items[i].id);
    if (gives_up_room && topology_width(&left, profile.m) < profile.k + profile.m)
        return error_set(err, ERR_CONFLICT,
                         "refused, as the promised tolerance would not hold: the drives that would be left "
                         "online do not fit %u+%u; "
                         "bring back or replace those that are offline first",
                         profile.k, profile.m);
    return 1;
}

struct drain {
    uint32_t id;
    bool draining;
    const struct member_set *online;
};

static int set_draining(struct catalog *draft, void *argument, struct error *err)
{
    const struct drain *drain = argument;
    struct redundancy before = redundancy_of(draft);
    enum member_state *state = state_of(draft, drain->id, err);

    if (!state)
        return err->code;
    if (*state == MEMBER_ABANDONED && !drain->draining)
        return error_set(err, ERR_CONFLICT, "store %u was given up for good", drain->id);
    if (*state == MEMBER_ABANDONED || (*state == MEMBER_DRAINING) == drain->draining)
        return 0;
    *state = drain->draining ? MEMBER_DRAINING : MEMBER_ACTIVE;
    if (!drain->draining) {
        draft->drains_cancelled++;
        set_closed(draft, drain->id, false);
    }
    if (redundancy_check(draft, &before, drain->draining, err) < 0)
        return err->code;
    return drain->draining ? check_online_rest(draft, drain->id, drain->online, err) : 1;
}

int cluster_drain(struct cluster *cluster, uint32_t id, bool draining, struct error *err)
{
    SCOPED(member_set) online = cluster_online_members(cluster);

    return cluster_change(cluster, set_draining, &(struct drain){id, draining, &online}, err);
}

static int check_leaving(const struct catalog *catalog, uint32_t id, struct error *err)
{
    const enum member_state *state = state_of(catalog, id, err);

    if (!state)
        return err->code;
    if (*state != MEMBER_DRAINING && *state != MEMBER_ABANDONED)
        return error_set(err, ERR_CONFLICT, "it does not drain: drain it first");
    return 0;
}

static int close_member(struct catalog *draft, void *argument, struct error *err)
{
    uint32_t id = *(const uint32_t *)argument;
    bool was_open = catalog_has_open_drive(draft, id);

    if (check_leaving(draft, id, err) < 0)
        return err->code;
    set_closed(draft, id, true);
    return was_open;
}

int cluster_close(struct cluster *cluster, uint32_t id, struct error *err)
{
    return cluster_change(cluster, close_member, &id, err);
}

static int remove_member(struct catalog *draft, void *argument, struct error *err)
{
    uint32_t id = *(const uint32_t *)argument;

    if (check_leaving(draft, id, err) < 0)
        return err->code;
    if (catalog_has_open_drive(draft, id))
        return error_set(err, ERR_CONFLICT, "writes may still name it: repeat this with --wait");
    uint32_t partitions = catalog_partitions_on(draft, id);
    if (partitions > 0)
        return error_set(err, ERR_CONFLICT, "it still holds %u partitions", partitions);
    catalog_remove_member(draft, id);
    return 1;
}

int cluster_remove(struct cluster *cluster, uint32_t id, struct error *err)
{
    return cluster_change(cluster, remove_member, &id, err);
}

bool cluster_is_removed(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    return !catalog_node(cluster->current, cluster->self);
}

/* ---- Admitting nodes ---- */

struct admission {
    struct catalog *applicants; /* each of one node */
    size_t count;
    uint32_t replaces;
};

static void admission_release(struct admission *admission)
{
    for (size_t i = 0; i < admission->count; i++)
        catalog_release(&admission->applicants[i]);
}

static int check_newcomer(const struct catalog *draft, const struct node_entry *newcomer, struct error *err)
{
    for (const struct node_entry *node = draft->nodes.items; node < draft->nodes.items + draft->nodes.count;
         node++) {
        if (slice_equal(node->name, newcomer->name))
            return error_set(err, ERR_EXISTS, "node '%.*s' is a member already", SLICE_ARGS(node->name));
        if (slice_equal(node->peer_address, newcomer->peer_address))
            return error_set(err, ERR_CONFLICT, "node '%.*s' has the peer address of '%.*s': give it its own",
                             SLICE_ARGS(newcomer->name), SLICE_ARGS(node->name));
    }
    return 0;
}

static int admit(struct catalog *draft, void *argument, struct error *err)
{
    const struct admission *admission = argument;
    struct redundancy before = redundancy_of(draft);
    struct node_entry *replaced = catalog_node(draft, admission->replaces);

    if (admission->replaces != 0 && !replaced)
        return error_set(err, ERR_NOT_FOUND, "the cluster has no node %u", admission->replaces);
    if (replaced)
        replaced->state = MEMBER_DRAINING;
    for (size_t i = 0; i < admission->count; i++) {
        struct node_entry node = admission->applicants[i].nodes.items[0];

        if (check_newcomer(draft, &node, err) < 0)
            return err->code;
        node.id = (uint32_t)catalog_new_id(draft);
        *ARENA_PUSH(&draft->arena, &draft->nodes) = node;
        catalog_add_devices(draft, node.id, &admission->applicants[i]);
    }
    return redundancy_check(draft, &before, admission->replaces != 0, err);
}

int cluster_admit_nodes(struct cluster *cluster, const char *const *names, size_t count, uint32_t replaces,
                        struct error *err)
{
    HELD_CATALOG catalog = cluster_catalog(cluster);
    SCOPED(arena) arena = {0};
    SCOPED(admission)
    admission = {.applicants = ARENA_ARRAY(&arena, struct catalog, count + 1), .replaces = replaces};

    if (!cluster->etcd)
        return error_set(
            err, ERR_CONFLICT,
            "this is a single node: restart it with --grow, --etcd, --node and --peer-listen first");
    for (size_t i = 0; i < count; i++)
        if (check_newcomer(catalog, &(struct node_entry){.name = slice_from(names[i])}, err) < 0 ||
            formation_read_applicant(cluster, names[i], &admission.applicants[admission.count++], err) < 0)
            return err->code;
    if (change_unconfirmed(cluster, admit, &admission, err) < 0)
        return err->code;
    HELD_CATALOG grown = cluster_offered(cluster);
    int64_t deadline_ms = clock_monotonic_ms() + ARRIVAL_WAIT_MS;
    for (size_t i = 0; i < count; i++) {
        const struct node_entry *node = catalog_node_by_name(grown, slice_from(names[i]));

        if (node && !cluster_await_online(cluster, node->id, deadline_ms))
            return error_set(err, ERR_CONFLICT,
                             "node '%s' is admitted, but does not answer at %.*s: see its log", names[i],
                             SLICE_ARGS(node->peer_address));
    }
    return 0;
}
