/* pool.h - the bounded memory that bodies stream through. Thread-safe.
 *
 * Whoever waits in pool_take should hold nothing from the pool, or holders could starve each other: wait for
 * the least that the request needs, in one piece, and ask for any more with no wait. */
#ifndef TARN_BASE_POOL_H
#define TARN_BASE_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tarn/base/error.h"

struct pool;

/* Reference-counted, so that a call which outlives its request keeps its bytes. */
struct chunk {
    uint8_t *data; /* 4 KiB-aligned, not zeroed */
    size_t size;
};

struct pool *pool_new(size_t bytes_max);
/* Every chunk must be back. NULL is allowed. */
void pool_free(struct pool *pool);
/* ERR_BUSY if `size` bytes do not come free within wait_ms; ERR_TOO_LARGE if they never could. */
int pool_take(struct pool *pool, size_t size, int64_t wait_ms, struct chunk **out,
              struct error *err) MUST_CHECK;
/* Room for what the caller will allocate on the heap. It waits and counts as a chunk would. More than the
 * whole pool counts as all of it. Give it back with the same `size`. */
int pool_reserve(struct pool *pool, size_t size, int64_t wait_ms, struct error *err) MUST_CHECK;
void pool_unreserve(struct pool *pool, size_t size);
size_t pool_bytes_used(struct pool *pool);
/* The chunks that are in use, and those that are kept for reuse. All of it is resident. */
size_t pool_bytes_held(struct pool *pool);
bool pool_has_waiters(struct pool *pool);
/* Makes the pool smaller than bytes_max for now. Chunks that are out stay out. Small requests, and one to
 * an empty pool, are still served. */
void pool_set_limit(struct pool *pool, size_t bytes);
/* The present limit. */
size_t pool_bytes_max(const struct pool *pool);

struct chunk *chunk_ref(struct chunk *chunk);
/* NULL is allowed. */
void chunk_unref(struct chunk *chunk);

#endif
