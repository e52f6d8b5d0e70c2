#include "server/topology/health.h"

#include <stdlib.h>

enum {
    REPORT_DRIVE = 1,
    REPORT_STORE = 2
};

enum {
    DEVICE_ID = 1,
    DEVICE_FULL = 2,
    DEVICE_SLOW = 3,
    DEVICE_TOTAL_BYTES = 4,
    DEVICE_FREE_BYTES = 5,
    DEVICE_LATENCY = 6,
    DEVICE_FORGOTTEN = 7,
    DEVICE_LATENCIES = 16, /* varints, by enum drive_gauge */
};

void health_release(struct health *health)
{
    arena_release(&health->arena);
    *health = (struct health){0};
}

struct node_health *health_node(const struct health *health, uint32_t id)
{
    for (size_t i = 0; i < health->node_count; i++)
        if (health->nodes[i].id == id)
            return &health->nodes[i];
    return NULL;
}

static int compare_device(const void *key, const void *device)
{
    uint32_t sought = *(const uint32_t *)key, id = ((const struct device_health *)device)->id;

    return (sought > id) - (sought < id);
}

static struct device_health *find_device(struct device_health *devices, size_t count, uint32_t id)
{
    return count > 0 ? bsearch(&id, devices, count, sizeof *devices, compare_device) : NULL;
}

struct device_health *health_drive(const struct health *health, uint32_t id)
{
    return find_device(health->drives, health->drive_count, id);
}

struct device_health *health_store(const struct health *health, uint32_t id)
{
    return find_device(health->stores, health->store_count, id);
}

static struct device_health fit_device(const struct catalog *catalog, const struct device_entry *entry,
                                       const struct device_health *known, int64_t now_ms)
{
    const struct node_entry *node = catalog_node(catalog, entry->node);
    struct device_health device =
        known ? *known : (struct device_health){.id = entry->id, .offline_since_ms = now_ms};

    device.node_index = (uint32_t)(node - catalog->nodes.items);
    device.draining = entry->state != MEMBER_ACTIVE || node->state != MEMBER_ACTIVE;
    return device;
}

static void count_full_stores(struct health *health)
{
    health->full_stores = 0;
    for (size_t i = 0; i < health->store_count; i++)
        health->full_stores += health->stores[i].online && health->stores[i].full;
}

void health_fit(struct health *health, const struct catalog *catalog, int64_t now_ms)
{
    struct health next = {.node_count = catalog->nodes.count,
                          .drive_count = catalog->drives.count,
                          .store_count = catalog->stores.count};

    next.nodes = ARENA_ARRAY(&next.arena, struct node_health, next.node_count);
    next.drives = ARENA_ARRAY(&next.arena, struct device_health, next.drive_count);
    next.stores = ARENA_ARRAY(&next.arena, struct device_health, next.store_count);
    for (size_t i = 0; i < next.node_count; i++) {
        uint32_t id = catalog->nodes.items[i].id;
        const struct node_health *known = health_node(health, id);

        next.nodes[i] = known ? *known : (struct node_health){.id = id, .offline_since_ms = now_ms};
        next.nodes[i].drives.items = NULL;
        next.nodes[i].drives.count = next.nodes[i].drives.capacity = 0;
    }
    for (size_t i = 0; i < next.drive_count; i++) {
        const struct device_entry *entry = &catalog->drives.items[i];

        next.drives[i] = fit_device(catalog, entry, health_drive(health, entry->id), now_ms);
        *ARENA_PUSH(&next.arena, &next.nodes[next.drives[i].node_index].drives) = &next.drives[i];
    }
    for (size_t i = 0; i < next.store_count; i++) {
        const struct device_entry *entry = &catalog->stores.items[i];

        next.stores[i] = fit_device(catalog, entry, health_store(health, entry->id), now_ms);
    }
    count_full_stores(&next);
    health_release(health);
    *health = next;
}

static int compare_latencies(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

    return (a > b) - (a < b);
}

bool health_typical_latencies(const struct health *health, struct drive_latencies *out)
{
    SCOPED(arena) arena = {0};
    int64_t *known = ARENA_ARRAY(&arena, int64_t, health->drive_count + 1);

    for (size_t gauge = 0; gauge < DRIVE_GAUGES; gauge++) {
        size_t count = 0;

        for (size_t i = 0; i < health->drive_count; i++)
            if (health->drives[i].online && health->drives[i].latencies.us[gauge] > 0)
                known[count++] = health->drives[i].latencies.us[gauge];
        qsort(known, count, sizeof *known, compare_latencies);
        out->us[gauge] = count >= 2 ? known[(count - 1) / 2] : 0;
    }
    return health->drive_count >= 2;
}

static void put_latencies(struct buffer *report, const struct drive_latencies *latencies)
{
    size_t mark = field_begin_nested(report, DEVICE_LATENCIES);

    for (size_t i = 0; i < DRIVE_GAUGES; i++)
        varint_put(report, (uint64_t)latencies->us[i]);
    field_end_nested(report, mark);
}

static void take_latencies(struct slice packed, struct drive_latencies *out)
{
    uint64_t value = 0;

    for (size_t i = 0; i < DRIVE_GAUGES && varint_take(&packed, &value); i++)
        out->us[i] = (int64_t)MIN(value, INT32_MAX);
}

static void put_device(struct buffer *report, uint32_t number, const struct device_health *device)
{
    size_t mark = field_begin_nested(report, number);

    field_put_uint(report, DEVICE_ID, device->id);
    field_put_nonzero(report, DEVICE_FULL, device->full);
    field_put_nonzero(report, DEVICE_SLOW, device->slow);
    field_put_nonzero(report, DEVICE_TOTAL_BYTES, device->total_bytes);
    field_put_nonzero(report, DEVICE_FREE_BYTES, device->free_bytes);
    field_put_nonzero(report, DEVICE_LATENCY, (uint64_t)device->latency_us);
    field_put_nonzero(report, DEVICE_FORGOTTEN, device->forgotten);
    put_latencies(report, &device->latencies);
    field_end_nested(report, mark);
}

void report_add_drive(struct buffer *report, const struct device_health *drive)
{
    put_device(report, REPORT_DRIVE, drive);
}

void report_add_store(struct buffer *report, const struct device_health *store)
{
    put_device(report, REPORT_STORE, store);
}

static struct device_health take_device(struct field_reader *outer)
{
    struct field_reader in = field_read(field_bytes(outer));
    struct device_health device = {.online = true};

    while (field_next(&in)) {
        switch (in.number) {
        case DEVICE_ID:
            device.id = field_u32(&in);
            break;
        case DEVICE_FULL:
            device.full = field_at_most(&in, 1);
            break;
        case DEVICE_SLOW:
            device.slow = field_at_most(&in, 1);
            break;
        case DEVICE_FORGOTTEN:
            device.forgotten = field_at_most(&in, 1);
            break;
        case DEVICE_TOTAL_BYTES:
            device.total_bytes = field_u64(&in);
            break;
        case DEVICE_FREE_BYTES:
            device.free_bytes = field_u64(&in);
            break;
        case DEVICE_LATENCIES:
            take_latencies(field_bytes(&in), &device.latencies);
            break;
        case DEVICE_LATENCY:
            device.latency_us = (int64_t)field_at_most(&in, INT64_MAX);
            break;
        default:
            break;
        }
    }
    outer->damaged |= in.damaged;
    return device;
}

static void lose_device(struct device_health *device, int64_t now_ms)
{
    if (device->online)
        device->offline_since_ms = now_ms;
    device->online = device->forgotten = false;
}

static void lose_devices(struct health *health, const struct node_health *node, int64_t now_ms)
{
    for (size_t i = 0; i < node->drives.count; i++)
        lose_device(node->drives.items[i], now_ms);
    for (size_t i = 0; i < health->store_count; i++)
        if (&health->nodes[health->stores[i].node_index] == node)
            lose_device(&health->stores[i], now_ms);
}

int health_take_report(struct health *health, uint32_t node, struct slice report, int64_t now_ms,
                       struct error *err)
{
    struct node_health *reporter = health_node(health, node);
    struct field_reader in = field_read(report);

    if (!reporter)
        return 0;
    reporter->online = true;
    lose_devices(health, reporter, now_ms);
    while (field_next(&in)) {
        if (in.number != REPORT_DRIVE && in.number != REPORT_STORE)
            continue;
        struct device_health told = take_device(&in);
        struct device_health *known =
            in.number == REPORT_DRIVE ? health_drive(health, told.id) : health_store(health, told.id);

        if (in.damaged || !known || &health->nodes[known->node_index] != reporter)
            continue;
        known->forgotten = told.forgotten;
        if (told.forgotten)
            continue;
        told.node_index = known->node_index;
        told.draining = known->draining;
        *known = told;
    }
    count_full_stores(health);
    return field_finish(&in, "a node's report", err);
}

void health_lose_node(struct health *health, uint32_t node, int64_t now_ms)
{
    struct node_health *lost = health_node(health, node);

    if (!lost || !lost->online)
        return;
    lost->online = false;
    lost->offline_since_ms = now_ms;
    lose_devices(health, lost, now_ms);
    count_full_stores(health);
}
