#include "server/topology/health.h"

#include <stdlib.h>

#include "server/topology/racks.h"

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
                          .store_count = catalog->stores.count,
                          .layout = topology_of(catalog)};

    next.nodes = ARENA_ARRAY(&next.arena, struct node_health, next.node_count);
    next.drives = ARENA_ARRAY(&next.arena, struct device_health, next.drive_count);
    next.stores = ARENA_ARRAY(&next.arena, struct device_health, next.store_count);
    for (size_t i = 0; i < next.node_count; i++) {
        uint32_t id = catalog->nodes.items[i].id;
        const struct node_health *known = health_node(health, id);

        next.nodes[i] = known ? *known : (struct node_health){.id = id, .offline_since_ms = now_ms};
        next.nodes[i].rack = rack_of(catalog, &catalog->nodes.items[i]);
        next.nodes[i].has_label = catalog->nodes.items[i].rack.size > 0;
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

static void take_device(const struct health *health, const struct node_health *reporter,
                        struct device_health told, struct device_health *known)
{
    if (!known || &health->nodes[known->node_index] != reporter)
        return;
    known->forgotten = told.forgotten;
    if (told.forgotten)
        return;
    told.online = true;
    told.node_index = known->node_index;
    told.draining = known->draining;
    for (size_t i = 0; i < DRIVE_GAUGES; i++)
        told.latencies.us[i] = MIN(told.latencies.us[i], INT32_MAX);
    *known = told;
}

void health_take_report(struct health *health, uint32_t node, const struct health_report *report,
                        int64_t now_ms)
{
    struct node_health *reporter = health_node(health, node);

    if (!reporter)
        return;
    reporter->online = true;
    lose_devices(health, reporter, now_ms);
    for (size_t i = 0; i < report->drives.count; i++)
        take_device(health, reporter, report->drives.items[i],
                    health_drive(health, report->drives.items[i].id));
    for (size_t i = 0; i < report->stores.count; i++)
        take_device(health, reporter, report->stores.items[i],
                    health_store(health, report->stores.items[i].id));
    count_full_stores(health);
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
