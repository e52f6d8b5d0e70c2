/* record_cache.h - what this node has lately read of extents' rows and pages, and of objects' lists of parts,
 * within extent_limits. Thread-safe. Pages never change. A row may be stale, which its reader finds out by
 * itself. A record's `id` is an extent's, or stands for a bucket and a key. */
#ifndef TARN_OBJECT_RECORD_CACHE_H
#define TARN_OBJECT_RECORD_CACHE_H

#include "tarn/extent.h"

/* In place of a page's id. */
#define CACHED_ROW 0

struct record_cache;

struct record_cache *record_cache_new(void);
void record_cache_free(struct record_cache *cache);
/* Gives a copy, in `arena`. */
bool record_cache_get(struct record_cache *cache, const uint8_t id[EXTENT_ID_BYTES], uint64_t page,
                      struct arena *arena, struct slice *out);
void record_cache_put(struct record_cache *cache, const uint8_t id[EXTENT_ID_BYTES], uint64_t page,
                      struct slice bytes);

#endif
