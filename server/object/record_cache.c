#include "server/object/record_cache.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "tarn/base/clock.h"
#include "tarn/base/hash.h"
#include "tarn/base/thread.h"

/* About what the map takes for an item. */
#define MAP_ENTRY_BYTES 96

struct cache_key {
    uint8_t id[EXTENT_ID_BYTES];
    uint64_t page;
};

struct cached {
    struct cache_key key;
    int64_t lapses_ms;
    TAILQ_ENTRY(cached) link;
    size_t size;
    uint8_t bytes[];
};

struct record_cache {
    struct mutex lock;
    struct map by_key;
    TAILQ_HEAD(, cached) by_use; /* the latest last */
    size_t bytes;
};

static struct cache_key key_of(const uint8_t id[EXTENT_ID_BYTES], uint64_t page)
{
    struct cache_key key = {.page = page};

    memcpy(key.id, id, sizeof key.id);
    return key;
}

static size_t cost_of(const struct cached *item)
{
    return sizeof *item + item->size + MAP_ENTRY_BYTES;
}

static void evict(struct record_cache *cache, struct cached *item)
{
    map_remove(&cache->by_key, slice_of(&item->key, sizeof item->key));
    TAILQ_REMOVE(&cache->by_use, item, link);
    cache->bytes -= cost_of(item);
    free(item);
}

static void shrink_to(struct record_cache *cache, size_t bytes)
{
    for (struct cached *item = TAILQ_FIRST(&cache->by_use), *next; item && cache->bytes > bytes;
         item = next) {
        next = TAILQ_NEXT(item, link);
        evict(cache, item);
    }
}

bool record_cache_get(struct record_cache *cache, const uint8_t id[EXTENT_ID_BYTES], uint64_t page,
                      struct arena *arena, struct slice *out)
{
    struct cache_key key = key_of(id, page);
    LOCK_SCOPE(&cache->lock);
    struct cached *item = map_get(&cache->by_key, slice_of(&key, sizeof key));

    if (!item || clock_monotonic_ms() >= item->lapses_ms)
        return false;
    TAILQ_REMOVE(&cache->by_use, item, link);
    TAILQ_INSERT_TAIL(&cache->by_use, item, link);
    *out = arena_copy(arena, slice_of(item->bytes, item->size));
    return true;
}

void record_cache_put(struct record_cache *cache, const uint8_t id[EXTENT_ID_BYTES], uint64_t page,
                      struct slice bytes)
{
    struct cached *item = memory_zeroed(1, sizeof *item + bytes.size);
    struct slice key = slice_of(&item->key, sizeof item->key);

    item->key = key_of(id, page);
    item->lapses_ms = page == CACHED_ROW ? clock_monotonic_ms() + extent_limits.cached_ms : INT64_MAX;
    item->size = bytes.size;
    memcpy(item->bytes, bytes.data, bytes.size);

    LOCK_SCOPE(&cache->lock);
    struct cached *earlier = map_get(&cache->by_key, key);
    if (earlier)
        evict(cache, earlier);
    map_put(&cache->by_key, key, item);
    TAILQ_INSERT_TAIL(&cache->by_use, item, link);
    cache->bytes += cost_of(item);
    shrink_to(cache, extent_limits.cache_bytes);
}

struct record_cache *record_cache_new(void)
{
    struct record_cache *cache = NEW(struct record_cache);

    TAILQ_INIT(&cache->by_use);
    return cache;
}

void record_cache_free(struct record_cache *cache)
{
    shrink_to(cache, 0);
    map_release(&cache->by_key);
    free(cache);
}
