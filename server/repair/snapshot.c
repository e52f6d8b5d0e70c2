#include "server/repair/snapshot.h"

#include "server/repair/state.h"
#include "server/topology/racks.h"
#include "tarn/base/hash.h"

static void mix(struct topology_snapshot *snapshot, uint32_t id, uint32_t state)
{
    uint32_t words[] = {id, state};

    snapshot->fingerprint = hash_bytes(snapshot->fingerprint, slice_of(words, sizeof words));
}

static void describe_drives(struct topology_snapshot *snapshot, struct repair_state *repair)
{
    const struct catalog *catalog = snapshot->catalog;
    bool node_stays[NODES_MAX] = {0};

    snapshot->eligible = snapshot->layout = topology_without_drives(catalog);
    snapshot->drives = ARENA_ARRAY(&snapshot->arena, struct snapshot_drive, catalog->drives.count);
    for (size_t i = 0; i < catalog->drives.count; i++) {
        const struct device_entry *entry = &catalog->drives.items[i];
        const struct node_entry *node = catalog_node(catalog, entry->node);
        const struct drive_status *status = &snapshot->status.drives[i];
        struct snapshot_drive drive = {
            .id = entry->id,
            .node = (uint32_t)(node - catalog->nodes.items),
            .online = status->online,
            .draining = entry->state != MEMBER_ACTIVE || node->state != MEMBER_ACTIVE,
            .total_bytes = status->total_bytes,
        };

        struct absence absence = repair_absence(repair, drive.id);
        drive.lost = !drive.online && (drive.draining || absence.lost);
        drive.may_return = drive.lost && !drive.draining && absence.may_be_restarting;
        drive.eligible = snapshot_drive_is_open(&drive) && !status->slow && !status->full;
        snapshot->drives[i] = drive;
        snapshot->eligible.drives[drive.node] += drive.eligible;
        snapshot->layout.drives[drive.node] += !drive.draining;
        snapshot->open_drives += snapshot_drive_is_open(&drive);
        if (drive.lost || drive.draining) {
            snapshot->has_leaving = true;
        } else {
            snapshot->staying_drives++;
            snapshot->staying_nodes += !node_stays[drive.node];
            node_stays[drive.node] = true;
        }
        mix(snapshot, drive.id,
            (uint32_t)(drive.online | drive.lost << 1 | drive.draining << 2 |
                       (drive.online && status->slow) << 3 | entry->closed << 4 | drive.may_return << 5));
    }
}

/* The node that surveys the partition, or 0 if none of its stores is online. */
static uint32_t find_surveyor(struct topology_snapshot *snapshot, uint32_t partition)
{
    const struct catalog *catalog = snapshot->catalog;
    const struct replica_set *set = &catalog->map.partitions[partition].current;
    uint32_t surveyor = 0;

    for (uint32_t i = 0; i < set->count; i++) {
        struct store_address member = set->members[(partition / NODES_MAX + i) % set->count];
        const struct device_entry *store = catalog_store(catalog, member.store);
        bool online = store && snapshot->status.stores[store - catalog->stores.items].online;

        if (!online)
            snapshot->absent_store = member.store;
        else if (surveyor == 0)
            surveyor = member.node;
        mix(snapshot, member.store, online);
    }
    return surveyor;
}

void topology_snapshot_init(struct topology_snapshot *snapshot, struct repair_state *repair)
{
    uint32_t self = peers_self(cluster_peers(repair->cluster));

    *snapshot = (struct topology_snapshot){.catalog = cluster_catalog(repair->cluster)};
    cluster_status(repair->cluster, snapshot->catalog, &snapshot->arena, &snapshot->status);
    snapshot->fingerprint = racks_fingerprint(snapshot->catalog);
    describe_drives(snapshot, repair);
    for (uint32_t i = 0; i < snapshot->catalog->map.count; i++) {
        if (find_surveyor(snapshot, i) == self)
            partition_set_add(&snapshot->share, i);
        snapshot->partitions_move |= snapshot->catalog->map.partitions[i].next.count > 0;
    }
    mix(snapshot, 0, snapshot->partitions_move);
    /* What was written while racks were full may be crowded. */
    mix(snapshot, 0, snapshot->status.tolerance.racks > 0);
    /* A drive that drains again may have taken shards since it was last found empty. */
    mix(snapshot, 0, snapshot->catalog->drains_cancelled);
    /* A wider default promises more than the blobs that were written before it survive. */
    mix(snapshot, 0, catalog_storage_rules(snapshot->catalog, NULL).profile.m);
}

void topology_snapshot_release(struct topology_snapshot *snapshot)
{
    if (snapshot->catalog)
        catalog_drop(snapshot->catalog);
    arena_release(&snapshot->arena);
    snapshot->catalog = NULL;
}

const struct snapshot_drive *snapshot_drive(const struct topology_snapshot *snapshot, uint32_t id)
{
    const struct device_entry *entry = catalog_drive(snapshot->catalog, id);

    return entry ? &snapshot->drives[entry - snapshot->catalog->drives.items] : NULL;
}

size_t snapshot_ask_nodes(const struct topology_snapshot *snapshot, struct peers *peers,
                          struct peer_call call, bool (*take)(void *context, struct slice reply),
                          void *context)
{
    struct fanout *fanout = fanout_new(peers);
    size_t silent = 0;

    call.revision = snapshot->catalog->revision;
    for (size_t i = 0; i < snapshot->catalog->nodes.count; i++) {
        if (!snapshot->status.nodes[i].online)
            continue;
        silent++;
        call.node = snapshot->status.nodes[i].id;
        fanout_start(fanout, &call);
    }
    for (const struct peer_result *result; (result = fanout_wait(fanout, call.deadline_ms));)
        silent -= result->error.code == 0 && take(context, result->head);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return silent;
}
