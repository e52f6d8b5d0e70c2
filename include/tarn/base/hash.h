/* hash.h - the two checksums that formats rest on, and a hash map. */
#ifndef TARN_BASE_HASH_H
#define TARN_BASE_HASH_H

#include "tarn/base/slice.h"

/* Standard CRC32C. Start from 0, or continue from an earlier result. */
uint32_t hash_crc32c(uint32_t crc, struct slice bytes);
/* XXH3, 64 bits: the same on every machine and in every release. */
uint64_t hash_bytes(uint64_t seed, struct slice bytes);

/* From byte strings, which it copies, to non-NULL pointers, which it does not own. Zero-initialise it.
 * Its seed is random, so users cannot choose keys that collide. Not thread-safe. */
struct map {
    struct map_entry **buckets;
    size_t bucket_count;
    size_t count;
    uint64_t seed;
};

void *map_get(const struct map *map, struct slice key);
/* Both return the value that the key had, or NULL. */
void *map_put(struct map *map, struct slice key, void *value);
void *map_remove(struct map *map, struct slice key);
/* In no order. `visit` must not change the map. */
void map_each(const struct map *map, void (*visit)(struct slice key, void *value, void *context),
              void *context);
void map_release(struct map *map);

#endif
