#include "server/upkeep/terrain.h"

#include "server/upkeep/board.h"
#include "tarn/base/hash.h"

static void mix(struct terrain *terrain, uint32_t id, uint32_t state)
{
    uint32_t words[] = {id, state};

    terrain->fingerprint = hash_bytes(terrain->fingerprint, slice_of(words, sizeof words));
}

static void describe_drives(struct terrain *terrain, struct board *board)
{
    const struct catalog *catalog = terrain->catalog;
    bool node_stays[NODES_MAX] = {0};

    terrain->drives = ARENA_ARRAY(&terrain->arena, struct terrain_drive, catalog->drives.count);
    for (size_t i = 0; i < catalog->drives.count; i++) {
        const struct device_entry *entry = &catalog->drives.items[i];
        const struct node_entry *node = catalog_node(catalog, entry->node);
        const struct drive_status *status = &terrain->status.drives[i];
        struct terrain_drive drive = {
            .id = entry->id,
            .node = (uint32_t)(node - catalog->nodes.items),
            .online = status->online,
            .draining = entry->state != MEMBER_ACTIVE || node->state != MEMBER_ACTIVE,
            .total_bytes = status->total_bytes,
        };

        struct absence absence = board_absence(board, drive.id);
        drive.lost = !drive.online && (drive.draining || absence.lost);
        drive.may_return = drive.lost && !drive.draining && absence.may_be_restarting;
        drive.welcoming = terrain_drive_is_open(&drive) && !status->slow && !status->full;
        terrain->drives[i] = drive;
        terrain->welcoming[drive.node] += drive.welcoming;
        terrain->open_drives += terrain_drive_is_open(&drive);
        if (drive.lost || drive.draining) {
            terrain->has_leaving = true;
        } else {
            terrain->staying_drives++;
            terrain->staying_nodes += !node_stays[drive.node];
            node_stays[drive.node] = true;
        }
        mix(terrain, drive.id,
            (uint32_t)(drive.online | drive.lost << 1 | drive.draining << 2 |
                       (drive.online && status->slow) << 3 | entry->closed << 4 | drive.may_return << 5));
    }
}

/* The node that surveys the partition, or 0 if none of its stores is online. */
static uint32_t find_surveyor(struct terrain *terrain, uint32_t partition)
{
    const struct catalog *catalog = terrain->catalog;
    const struct replica_set *set = &catalog->map.partitions[partition].current;
    uint32_t surveyor = 0;

    for (uint32_t i = 0; i < set->count; i++) {
        struct store_address member = set->members[(partition / NODES_MAX + i) % set->count];
        const struct device_entry *store = catalog_store(catalog, member.store);
        bool online = store && terrain->status.stores[store - catalog->stores.items].online;

        if (!online)
            terrain->absent_store = member.store;
        else if (surveyor == 0)
            surveyor = member.node;
        mix(terrain, member.store, online);
    }
    return surveyor;
}

void terrain_init(struct terrain *terrain, struct board *board)
{
    uint32_t self = peers_self(cluster_peers(board->cluster));

    *terrain = (struct terrain){.catalog = cluster_catalog(board->cluster)};
    cluster_status(board->cluster, terrain->catalog, &terrain->arena, &terrain->status);
    describe_drives(terrain, board);
    for (uint32_t i = 0; i < terrain->catalog->map.count; i++) {
        if (find_surveyor(terrain, i) == self)
            partition_set_add(&terrain->share, i);
        terrain->partitions_move |= terrain->catalog->map.partitions[i].next.count > 0;
    }
    mix(terrain, 0, terrain->partitions_move);
    /* A drive that drains again may have taken shards since it was last found empty. */
    mix(terrain, 0, terrain->catalog->drains_cancelled);
    /* A wider default promises more than the blobs that were written before it survive. */
    mix(terrain, 0, catalog_storage_rules(terrain->catalog, NULL).profile.m);
}

void terrain_release(struct terrain *terrain)
{
    if (terrain->catalog)
        catalog_drop(terrain->catalog);
    arena_release(&terrain->arena);
    terrain->catalog = NULL;
}

const struct terrain_drive *terrain_drive(const struct terrain *terrain, uint32_t id)
{
    const struct device_entry *entry = catalog_drive(terrain->catalog, id);

    return entry ? &terrain->drives[entry - terrain->catalog->drives.items] : NULL;
}
