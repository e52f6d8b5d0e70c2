/* member_entries.c - nodes, their drives and stores, and the partition map, as fields. */
#include "server/catalog/entries.h"
#include "tarn/base/schema.h"

#define PARTITION_COUNT_MAX 65536

/* ---- Nodes ---- */

static const struct field device_fields[] = {
    FIELD(1, device_entry, id, .always = true),
    FIELD(2, device_entry, uuid),
    FIELD(3, device_entry, path),
    FIELD(4, device_entry, state, .max = MEMBER_ABANDONED),
    FIELD(5, device_entry, on_drive),
    FIELD(6, device_entry, added),
    FIELD(7, device_entry, closed),
};
static SCHEMA(device_schema, device_entry, device_fields, "a drive or a store",
              .unknown = KEPT_IN(device_entry, unknown));

struct stored_node {
    struct node_entry node;
    struct catalog devices; /* only its drives and stores */
};

static const struct field node_fields[] = {
    FIELD(1, stored_node, node.id, .always = true),
    FIELD(2, stored_node, node.name, .always = true),
    FIELD(3, stored_node, node.peer_address),
    FIELD(4, stored_node, node.state, .max = MEMBER_DRAINING),
    REPEATED(5, stored_node, devices.drives, .schema = &device_schema),
    REPEATED(6, stored_node, devices.stores, .schema = &device_schema),
    FIELD(7, stored_node, node.rack),
};
static SCHEMA(node_schema, stored_node, node_fields, "a node", .unknown = KEPT_IN(stored_node, node.unknown));

bool node_encode(const struct catalog *catalog, const struct node_entry *node, struct buffer *out)
{
    SCOPED(arena) arena = {0};
    struct stored_node stored = {.node = *node};
    bool frozen = node->unknown.critical;

    for (size_t i = 0; i < catalog->drives.count; i++)
        if (catalog->drives.items[i].node == node->id) {
            *ARENA_PUSH(&arena, &stored.devices.drives) = catalog->drives.items[i];
            frozen |= catalog->drives.items[i].unknown.critical;
        }
    for (size_t i = 0; i < catalog->stores.count; i++)
        if (catalog->stores.items[i].node == node->id) {
            *ARENA_PUSH(&arena, &stored.devices.stores) = catalog->stores.items[i];
            frozen |= catalog->stores.items[i].unknown.critical;
        }
    schema_encode(&node_schema, &stored, out);
    return frozen;
}

int node_decode(struct slice message, struct catalog *catalog, struct error *err)
{
    struct stored_node stored = {.devices = {.drives = catalog->drives, .stores = catalog->stores}};

    if (schema_decode_more(&node_schema, message, &catalog->arena, &stored, err) < 0)
        return err->code;
    for (size_t i = catalog->drives.count; i < stored.devices.drives.count; i++)
        stored.devices.drives.items[i].node = stored.node.id;
    for (size_t i = catalog->stores.count; i < stored.devices.stores.count; i++)
        stored.devices.stores.items[i].node = stored.node.id;
    *ARENA_PUSH(&catalog->arena, &catalog->nodes) = stored.node;
    catalog->drives = stored.devices.drives;
    catalog->stores = stored.devices.stores;
    return 0;
}

/* ---- The partition map ---- */

/* It is stored by column, so that a new property of partitions is one more field. */
struct stored_map {
    struct catalog catalog;
    struct slice current, next;      /* varints: for each partition a count, and that many stores */
    struct slice suspended, emptied; /* varints: the partitions that are so */
    struct slice salvaged;           /* varints: pairs of a partition and a time */
};

static const struct field map_fields[] = {
    FIELD(1, stored_map, catalog.map.hash, .always = true),
    FIELD(2, stored_map, catalog.map.count, .always = true, .max = PARTITION_COUNT_MAX),
    FIELD(3, stored_map, current, .always = true),
    FIELD(4, stored_map, next, .always = true),
    FIELD(5, stored_map, suspended, .always = true),
    FIELD(6, stored_map, catalog.map.move_id),
    FIELD(7, stored_map, catalog.map.move_fenced),
    FIELD(8, stored_map, catalog.map.floor_us, .max = INT64_MAX),
    FIELD(9, stored_map, emptied, .always = true),
    FIELD(10, stored_map, catalog.map.era),
    FIELD(11, stored_map, catalog.fork),
    FIELD(12, stored_map, catalog.scrub_ticket),
    FIELD(13, stored_map, salvaged),
};
static SCHEMA(map_schema, stored_map, map_fields, "the partition map",
              .unknown = KEPT_IN(stored_map, catalog.map_unknown));

static void put_set(struct buffer *out, const struct replica_set *set)
{
    varint_put(out, set->count);
    for (uint32_t i = 0; i < set->count; i++)
        varint_put(out, set->members[i].store);
}

bool map_encode(const struct catalog *catalog, struct buffer *out)
{
    SCOPED(buffer) current = {0};
    SCOPED(buffer) next = {0};
    SCOPED(buffer) suspended = {0};
    SCOPED(buffer) emptied = {0};
    SCOPED(buffer) salvaged = {0};

    for (uint32_t i = 0; i < catalog->map.count; i++) {
        const struct partition *partition = &catalog->map.partitions[i];

        put_set(&current, &partition->current);
        put_set(&next, &partition->next);
        if (partition->reclaim_suspended)
            varint_put(&suspended, i);
        if (partition->emptied)
            varint_put(&emptied, i);
        if (partition->salvage_after_us != 0) {
            varint_put(&salvaged, i);
            varint_put(&salvaged, partition->salvage_after_us);
        }
    }
    struct stored_map stored = {*catalog,
                                buffer_slice(&current),
                                buffer_slice(&next),
                                buffer_slice(&suspended),
                                buffer_slice(&emptied),
                                buffer_slice(&salvaged)};
    schema_encode(&map_schema, &stored, out);
    return catalog->map_unknown.critical;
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

static bool take_flagged(struct slice indices, bool emptied, struct partition_map *map)
{
    uint64_t index;

    while (indices.size > 0) {
        if (!varint_take(&indices, &index) || index >= map->count)
            return false;
        *(emptied ? &map->partitions[index].emptied : &map->partitions[index].reclaim_suspended) = true;
    }
    return true;
}

static bool take_salvaged(struct slice pairs, struct partition_map *map)
{
    uint64_t index;

    while (pairs.size > 0)
        if (!varint_take(&pairs, &index) || index >= map->count ||
            !varint_take(&pairs, &map->partitions[index].salvage_after_us))
            return false;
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
    struct stored_map stored = {.catalog = *catalog};
    int code = schema_decode_more(&map_schema, message, &stored.catalog.arena, &stored, err);

    *catalog = stored.catalog;
    if (code < 0)
        return code;
    if (catalog->map.hash != PARTITION_HASH_XXH3)
        return error_set(err, ERR_UNSUPPORTED, "partition hash %u needs a newer tarn", catalog->map.hash);
    if (catalog->map.count == 0 || !take_sets(catalog, stored.current, stored.next) ||
        !take_flagged(stored.suspended, false, &catalog->map) ||
        !take_flagged(stored.emptied, true, &catalog->map) || !take_salvaged(stored.salvaged, &catalog->map))
        return error_set(err, ERR_CORRUPT, "the partition map does not match the catalog's stores");
    catalog->map.revision = catalog->revision;
    return 0;
}
