/* member_entries.c - nodes, their drives and stores, and the partition map, as fields. */
#include "server/catalog/entries.h"

#define PARTITION_COUNT_MAX 65536

enum {
    NODE_ID = 1,
    NODE_NAME = 2,
    NODE_PEER_ADDRESS = 3,
    NODE_STATE = 4,
    NODE_DRIVE = 5,
    NODE_STORE = 6,
};

enum {
    DEVICE_ID = 1,
    DEVICE_UUID = 2,
    DEVICE_PATH = 3,
    DEVICE_STATE = 4,
    DEVICE_ON_DRIVE = 5,
    DEVICE_ADDED = 6,
    DEVICE_CLOSED = 7,
};

/* The map is stored by column, so that a new property of partitions is one more field. */
enum {
    MAP_HASH = 1,
    MAP_COUNT = 2,
    MAP_CURRENT = 3,
    MAP_NEXT = 4,
    MAP_RECLAIM_SUSPENDED = 5,
    MAP_MOVE_ID = 6,
    MAP_MOVE_FENCED = 7,
    MAP_FLOOR = 8,
    MAP_EMPTIED = 9,
    MAP_ERA = 10,
    MAP_FORK = 11,
    MAP_SCRUB_TICKET = 12,
};

static bool put_device(struct buffer *out, uint32_t number, const struct device_entry *device)
{
    size_t mark = field_begin_nested(out, number);

    field_put_uint(out, DEVICE_ID, device->id);
    field_put_bytes(out, DEVICE_UUID, slice_of(device->uuid, sizeof device->uuid));
    field_put_nonempty(out, DEVICE_PATH, device->path);
    field_put_nonzero(out, DEVICE_STATE, device->state);
    field_put_nonzero(out, DEVICE_ON_DRIVE, device->on_drive);
    field_put_nonzero(out, DEVICE_ADDED, device->added);
    field_put_nonzero(out, DEVICE_CLOSED, device->closed);
    bool frozen = put_unknown(out, &device->unknown);
    field_end_nested(out, mark);
    return frozen;
}

static void take_device(struct field_reader *outer, struct arena *arena, struct device_entry *device)
{
    struct field_reader in = field_read(field_bytes(outer));

    while (field_next(&in)) {
        switch (in.number) {
        case DEVICE_ID:
            device->id = field_u32(&in);
            break;
        case DEVICE_UUID:
            field_fixed(&in, device->uuid, sizeof device->uuid);
            break;
        case DEVICE_PATH:
            device->path = field_bytes(&in);
            break;
        case DEVICE_STATE:
            device->state = (enum member_state)field_at_most(&in, MEMBER_ABANDONED);
            break;
        case DEVICE_ADDED:
            device->added = field_at_most(&in, 1);
            break;
        case DEVICE_CLOSED:
            device->closed = field_at_most(&in, 1);
            break;
        case DEVICE_ON_DRIVE:
            device->on_drive = field_u32(&in);
            break;
        default:
            field_keep(&in, arena, &device->unknown);
        }
    }
    outer->damaged |= in.damaged;
}

bool node_encode(const struct catalog *catalog, const struct node_entry *node, struct buffer *out)
{
    bool frozen = false;

    field_put_uint(out, NODE_ID, node->id);
    field_put_bytes(out, NODE_NAME, node->name);
    field_put_nonempty(out, NODE_PEER_ADDRESS, node->peer_address);
    field_put_nonzero(out, NODE_STATE, node->state);
    for (size_t i = 0; i < catalog->drives.count; i++)
        if (catalog->drives.items[i].node == node->id)
            frozen |= put_device(out, NODE_DRIVE, &catalog->drives.items[i]);
    for (size_t i = 0; i < catalog->stores.count; i++)
        if (catalog->stores.items[i].node == node->id)
            frozen |= put_device(out, NODE_STORE, &catalog->stores.items[i]);
    return put_unknown(out, &node->unknown) || frozen;
}

int node_decode(struct slice message, struct catalog *catalog, struct error *err)
{
    struct node_entry *node = ARENA_PUSH(&catalog->arena, &catalog->nodes);
    struct field_reader in = field_read(message);
    size_t first_drive = catalog->drives.count, first_store = catalog->stores.count;

    while (field_next(&in)) {
        switch (in.number) {
        case NODE_ID:
            node->id = field_u32(&in);
            break;
        case NODE_NAME:
            node->name = field_bytes(&in);
            break;
        case NODE_PEER_ADDRESS:
            node->peer_address = field_bytes(&in);
            break;
        case NODE_STATE:
            node->state = (enum member_state)field_at_most(&in, MEMBER_DRAINING);
            break;
        case NODE_DRIVE:
            take_device(&in, &catalog->arena, ARENA_PUSH(&catalog->arena, &catalog->drives));
            break;
        case NODE_STORE:
            take_device(&in, &catalog->arena, ARENA_PUSH(&catalog->arena, &catalog->stores));
            break;
        default:
            field_keep(&in, &catalog->arena, &node->unknown);
        }
    }
    for (size_t i = first_drive; i < catalog->drives.count; i++)
        catalog->drives.items[i].node = node->id;
    for (size_t i = first_store; i < catalog->stores.count; i++)
        catalog->stores.items[i].node = node->id;
    return field_finish(&in, "a node", err);
}

static void put_sets(struct buffer *out, uint32_t number, const struct partition_map *map)
{
    size_t mark = field_begin_nested(out, number);

    for (uint32_t i = 0; i < map->count; i++) {
        const struct replica_set *set =
            number == MAP_NEXT ? &map->partitions[i].next : &map->partitions[i].current;

        varint_put(out, set->count);
        for (uint32_t j = 0; j < set->count; j++)
            varint_put(out, set->members[j].store);
    }
    field_end_nested(out, mark);
}

static bool *flag_of(struct partition *partition, uint32_t number)
{
    return number == MAP_EMPTIED ? &partition->emptied : &partition->reclaim_suspended;
}

static void put_flagged(struct buffer *out, uint32_t number, const struct partition_map *map)
{
    size_t mark = field_begin_nested(out, number);

    for (uint32_t i = 0; i < map->count; i++)
        if (*flag_of(&map->partitions[i], number))
            varint_put(out, i);
    field_end_nested(out, mark);
}

bool map_encode(const struct catalog *catalog, struct buffer *out)
{
    const struct partition_map *map = &catalog->map;

    field_put_uint(out, MAP_HASH, map->hash);
    field_put_uint(out, MAP_COUNT, map->count);
    put_sets(out, MAP_CURRENT, map);
    put_sets(out, MAP_NEXT, map);
    put_flagged(out, MAP_RECLAIM_SUSPENDED, map);
    field_put_nonzero(out, MAP_MOVE_ID, map->move_id);
    field_put_nonzero(out, MAP_MOVE_FENCED, map->move_fenced);
    field_put_nonzero(out, MAP_FLOOR, map->floor_us);
    put_flagged(out, MAP_EMPTIED, map);
    field_put_nonzero(out, MAP_ERA, map->era);
    field_put_nonempty(out, MAP_FORK, catalog->fork);
    field_put_nonzero(out, MAP_SCRUB_TICKET, catalog->scrub_ticket);
    return put_unknown(out, &catalog->map_unknown);
}

static bool take_set(struct slice *rest, const struct catalog *catalog, struct replica_set *set)
{
    uint64_t count, id;

    if (!varint_take(rest, &count) || count > REPLICAS_MAX)
        return false;
    for (; set->count < count; set->count++) {
        const struct device_entry *store =
            varint_take(rest, &id) && id <= UINT32_MAX ? catalog_store(catalog, (uint32_t)id) : NULL;

        if (!store)
            return false;
        for (uint32_t i = 0; i < set->count; i++)
            if (set->members[i].store == store->id)
                return false;
        set->members[set->count] = (struct store_address){store->id, store->node};
    }
    return true;
}

static bool take_flagged(struct slice indices, uint32_t number, struct partition_map *map)
{
    uint64_t index;

    while (indices.size > 0) {
        if (!varint_take(&indices, &index) || index >= map->count)
            return false;
        *flag_of(&map->partitions[index], number) = true;
    }
    return true;
}

static bool take_sets(struct catalog *catalog, struct slice current, struct slice next)
{
    struct partition_map *map = &catalog->map;

    map->partitions = ARENA_ARRAY(&catalog->arena, struct partition, map->count);
    for (uint32_t i = 0; i < map->count; i++)
        if (!take_set(&current, catalog, &map->partitions[i].current) ||
            map->partitions[i].current.count == 0 || !take_set(&next, catalog, &map->partitions[i].next))
            return false;
    return current.size == 0 && next.size == 0;
}

int map_decode(struct slice message, struct catalog *catalog, struct error *err)
{
    struct field_reader in = field_read(message);
    struct slice current = {0}, next = {0}, suspended = {0}, emptied = {0};

    while (field_next(&in)) {
        switch (in.number) {
        case MAP_HASH:
            catalog->map.hash = (enum partition_hash)field_u32(&in);
            break;
        case MAP_COUNT:
            catalog->map.count = (uint32_t)field_at_most(&in, PARTITION_COUNT_MAX);
            break;
        case MAP_MOVE_ID:
            catalog->map.move_id = field_u64(&in);
            break;
        case MAP_MOVE_FENCED:
            catalog->map.move_fenced = field_at_most(&in, 1);
            break;
        case MAP_FLOOR:
            catalog->map.floor_us = field_at_most(&in, INT64_MAX);
            break;
        case MAP_CURRENT:
            current = field_bytes(&in);
            break;
        case MAP_NEXT:
            next = field_bytes(&in);
            break;
        case MAP_RECLAIM_SUSPENDED:
            suspended = field_bytes(&in);
            break;
        case MAP_FORK:
            catalog->fork = field_bytes(&in);
            break;
        case MAP_SCRUB_TICKET:
            catalog->scrub_ticket = field_u64(&in);
            break;
        case MAP_ERA:
            catalog->map.era = field_u64(&in);
            break;
        case MAP_EMPTIED:
            emptied = field_bytes(&in);
            break;
        default:
            field_keep(&in, &catalog->arena, &catalog->map_unknown);
        }
    }
    if (field_finish(&in, "the partition map", err) < 0)
        return err->code;
    if (catalog->map.hash != PARTITION_HASH_XXH3)
        return error_set(err, ERR_UNSUPPORTED, "partition hash %u needs a newer tarn", catalog->map.hash);
    if (catalog->map.count == 0 || !take_sets(catalog, current, next) ||
        !take_flagged(suspended, MAP_RECLAIM_SUSPENDED, &catalog->map) ||
        !take_flagged(emptied, MAP_EMPTIED, &catalog->map))
        return error_set(err, ERR_CORRUPT, "the partition map does not match the catalog's stores");
    catalog->map.revision = catalog->revision;
    return 0;
}
