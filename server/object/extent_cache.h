/* extent_cache.h - what this node has lately read of extents' rows and pages, within extent_limits.
 * Thread-safe. Pages never change. A row may be stale, which its reader finds out by itself. */
#ifndef TARN_OBJECT_EXTENT_CACHE_H
#define TARN_OBJECT_EXTENT_CACHE_H

#include "tarn/extent.h"

/* In place of a page's id. */
#define CACHED_ROW 0

struct extent_cache;

struct extent_cache *extent_cache_new(void);
void extent_cache_free(struct extent_cache *cache);
/* Gives a copy, in `arena`. */
bool extent_cache_get(struct extent_cache *cache, const uint8_t id[EXTENT_ID_BYTES], uint64_t page,
                      struct arena *arena, struct slice *out);
void extent_cache_put(struct extent_cache *cache, const uint8_t id[EXTENT_ID_BYTES], uint64_t page,
                      struct slice bytes);

#endif
