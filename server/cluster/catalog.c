/* catalog.c - look-ups in a catalog, and the smallest edits. */
#include "tarn/catalog.h"

#include <stdlib.h>
#include <string.h>

/* Unlike bsearch, this allows an empty array to be NULL. */
#define SEARCH(key, vector, compare)                                                                         \
    ((vector).count > 0 ? bsearch((key), (vector).items, (vector).count, sizeof(vector).items[0], (compare)) \
                        : NULL)

static int compare_ids(uint32_t a, uint32_t b)
{
    return (a > b) - (a < b);
}

static int compare_node(const void *id, const void *entry)
{
    return compare_ids(*(const uint32_t *)id, ((const struct node_entry *)entry)->id);
}

static int compare_device(const void *id, const void *entry)
{
    return compare_ids(*(const uint32_t *)id, ((const struct device_entry *)entry)->id);
}

static int compare_bucket(const void *name, const void *entry)
{
    return slice_compare(*(const struct slice *)name, ((const struct bucket_entry *)entry)->name);
}

static int compare_key(const void *access_key, const void *entry)
{
    return slice_compare(*(const struct slice *)access_key, ((const struct key_entry *)entry)->access_key);
}

struct node_entry *catalog_node(const struct catalog *catalog, uint32_t id)
{
    return SEARCH(&id, catalog->nodes, compare_node);
}

struct node_entry *catalog_node_by_name(const struct catalog *catalog, struct slice name)
{
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (slice_equal(catalog->nodes.items[i].name, name))
            return &catalog->nodes.items[i];
    return NULL;
}

struct device_entry *catalog_drive(const struct catalog *catalog, uint32_t id)
{
    return SEARCH(&id, catalog->drives, compare_device);
}

struct device_entry *catalog_store(const struct catalog *catalog, uint32_t id)
{
    return SEARCH(&id, catalog->stores, compare_device);
}

struct bucket_entry *catalog_bucket(const struct catalog *catalog, struct slice name)
{
    return SEARCH(&name, catalog->buckets, compare_bucket);
}

struct bucket_entry *catalog_bucket_by_id(const struct catalog *catalog, uint64_t id)
{
    for (size_t i = 0; i < catalog->buckets.count; i++)
        if (catalog->buckets.items[i].id == id)
            return &catalog->buckets.items[i];
    return NULL;
}

struct key_entry *catalog_key(const struct catalog *catalog, struct slice access_key)
{
    return SEARCH(&access_key, catalog->keys, compare_key);
}

bool catalog_drive_is_closed(const struct catalog *catalog, uint32_t id)
{
    const struct device_entry *drive = catalog_drive(catalog, id);

    return drive ? drive->closed : id != 0 && id < catalog->next_id;
}

uint64_t catalog_new_id(struct catalog *draft)
{
    draft->next_id = MAX(draft->next_id, 1);
    return draft->next_id++;
}

void catalog_remove_bucket(struct catalog *draft, struct bucket_entry *bucket)
{
    size_t later = --draft->buckets.count - (size_t)(bucket - draft->buckets.items);

    memmove(bucket, bucket + 1, later * sizeof *bucket);
}

static size_t remove_devices(struct device_entry *devices, size_t count, uint32_t id)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (devices[i].id != id && devices[i].node != id && devices[i].on_drive != id)
            devices[kept++] = devices[i];
    return kept;
}

void catalog_remove_member(struct catalog *draft, uint32_t id)
{
    struct node_entry *node = catalog_node(draft, id);

    if (node)
        memmove(node, node + 1, (--draft->nodes.count - (size_t)(node - draft->nodes.items)) * sizeof *node);
    draft->drives.count = remove_devices(draft->drives.items, draft->drives.count, id);
    draft->stores.count = remove_devices(draft->stores.items, draft->stores.count, id);
}

void catalog_remove_key(struct catalog *draft, struct key_entry *key)
{
    size_t later = --draft->keys.count - (size_t)(key - draft->keys.items);

    memmove(key, key + 1, later * sizeof *key);
}

const char *member_state_name(enum member_state state)
{
    static const char *const names[] = {"active", "draining", "lost", "abandoned"};

    return names[state];
}
