#include "tarn/base/hash.h"

#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "tarn/base/memory.h"
#include "tarn/base/random.h"
#include "tarn/base/vectors.h"

uint32_t hash_crc32c(uint32_t crc, struct slice bytes)
{
    /* ISA-L leaves out the standard's two inversions, and counts in an int. */
    crc = ~crc;
    while (bytes.size > 0) {
        size_t count = MIN(bytes.size, GIB);

        crc = crc32_iscsi((unsigned char *)bytes.data, (int)count, crc);
        bytes = slice_skip(bytes, count);
    }
    vectors_clear_upper_halves();
    return ~crc;
}

uint64_t hash_bytes(uint64_t seed, struct slice bytes)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

struct map_entry {
    struct map_entry *next;
    uint64_t hash;
    void *value;
    size_t key_size;
    uint8_t key[];
};

/* The link that leads to the key's entry, or the empty one at the end of its chain. */
static struct map_entry **find_link(const struct map *map, struct slice key, uint64_t hash)
{
    struct map_entry **link = &map->buckets[hash & (map->bucket_count - 1)];

    while (*link && ((*link)->hash != hash || !slice_equal(key, slice_of((*link)->key, (*link)->key_size))))
        link = &(*link)->next;
    return link;
}

static void grow(struct map *map)
{
    size_t count = MAX(map->bucket_count * 2, 16);
    struct map_entry **buckets = NEW_ARRAY(struct map_entry *, count);

    if (map->bucket_count == 0)
        map->seed = random_u64();
    for (size_t i = 0; i < map->bucket_count; i++)
        while (map->buckets[i]) {
            struct map_entry *entry = map->buckets[i];

            map->buckets[i] = entry->next;
            entry->next = buckets[entry->hash & (count - 1)];
            buckets[entry->hash & (count - 1)] = entry;
        }
    free(map->buckets);
    map->buckets = buckets;
    map->bucket_count = count;
}

void *map_get(const struct map *map, struct slice key)
{
    struct map_entry *entry = map->count > 0 ? *find_link(map, key, hash_bytes(map->seed, key)) : NULL;

    return entry ? entry->value : NULL;
}

void *map_put(struct map *map, struct slice key, void *value)
{
    if (map->count >= map->bucket_count)
        grow(map);
    uint64_t hash = hash_bytes(map->seed, key);
    struct map_entry **link = find_link(map, key, hash);
    if (!*link) {
        *link = memory_zeroed(1, sizeof **link + key.size);
        (*link)->hash = hash;
        (*link)->key_size = key.size;
        if (key.size > 0)
            memcpy((*link)->key, key.data, key.size);
        map->count++;
    }
    void *old = (*link)->value;
    (*link)->value = value;
    return old;
}

void *map_remove(struct map *map, struct slice key)
{
    if (map->count == 0)
        return NULL;
    struct map_entry **link = find_link(map, key, hash_bytes(map->seed, key));
    struct map_entry *entry = *link;
    if (!entry)
        return NULL;
    void *value = entry->value;
    *link = entry->next;
    map->count--;
    free(entry);
    return value;
}

void map_each(const struct map *map, void (*visit)(struct slice key, void *value, void *context),
              void *context)
{
    for (size_t i = 0; i < map->bucket_count; i++)
        for (struct map_entry *entry = map->buckets[i]; entry; entry = entry->next)
            visit(slice_of(entry->key, entry->key_size), entry->value, context);
}

void map_release(struct map *map)
{
    for (size_t i = 0; i < map->bucket_count; i++)
        while (map->buckets[i]) {
            struct map_entry *entry = map->buckets[i];

            map->buckets[i] = entry->next;
            free(entry);
        }
    free(map->buckets);
    *map = (struct map){0};
}
