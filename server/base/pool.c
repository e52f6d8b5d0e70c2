/* pool.c - returned chunks are kept for reuse, because fresh memory costs a page fault every 4 KiB.
 * Invariant: used + idle <= bytes_max. Waiters are served in order. */
#include "tarn/base/pool.h"

#include <sanitizer/asan_interface.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tarn/base/clock.h"
#include "tarn/base/memory.h"
#include "tarn/base/thread.h"

#define PAGE_BYTES 4096
/* Sizes are rounded up to one of this many steps per doubling, which wastes at most an eighth. */
#define STEPS 8
#define SIZE_STEPS (STEPS * 52)

struct pooled {
    struct chunk chunk; /* first */
    struct pool *pool;
    struct pooled *next;
    size_t step;
    atomic_size_t references;
};

struct waiter {
    struct waiter *next;
    struct condition turn;
};

struct pool {
    size_t bytes_max;
    atomic_size_t limit_bytes; /* at most bytes_max */
    struct mutex lock;
    size_t used_bytes, idle_bytes;
    size_t reserved_bytes; /* the part of used_bytes that is no chunk */
    struct pooled *idle[SIZE_STEPS];
    struct waiter *waiters;
};

static size_t step_bytes(size_t step)
{
    size_t pages = step < STEPS ? step : (STEPS + step % STEPS) << (step / STEPS - 1);

    return pages * PAGE_BYTES;
}

static size_t step_for(size_t size)
{
    size_t step = 1;

    while (step_bytes(step + STEPS) < size)
        step += STEPS;
    while (step_bytes(step) < size)
        step++;
    return step;
}

struct pool *pool_new(size_t bytes_max)
{
    struct pool *pool = NEW(struct pool);

    pool->limit_bytes = pool->bytes_max = bytes_max;
    return pool;
}

static struct pooled *take_idle(struct pool *pool, size_t step)
{
    struct pooled *pooled = pool->idle[step];

    if (pooled) {
        pool->idle[step] = pooled->next;
        pool->idle_bytes -= step_bytes(step);
    }
    return pooled;
}

static void trim_idle(struct pool *pool, size_t idle_bytes_max)
{
    for (size_t step = SIZE_STEPS - 1; pool->idle_bytes > idle_bytes_max;) {
        struct pooled *pooled = take_idle(pool, step);

        if (!pooled) {
            step--;
            continue;
        }
        ASAN_UNPOISON_MEMORY_REGION(pooled->chunk.data, step_bytes(step));
        munmap(pooled->chunk.data, step_bytes(step));
        free(pooled);
    }
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    trim_idle(pool, 0);
    free(pool);
}

/* A small request passes the queue and the limit: it is gone again before it could matter to a large one. */
static bool is_small(const struct pool *pool, size_t bytes)
{
    return bytes <= pool->bytes_max / 256;
}

static bool has_room(const struct pool *pool, size_t bytes)
{
    bool unlimited = pool->used_bytes == 0 || is_small(pool, bytes);

    return pool->used_bytes + bytes <= (unlimited ? pool->bytes_max : pool->limit_bytes);
}

static void trim_to_limit(struct pool *pool)
{
    size_t limit_bytes = pool->limit_bytes;

    trim_idle(pool, limit_bytes - MIN(pool->used_bytes, limit_bytes));
}

static bool wait_for_room(struct pool *pool, size_t bytes, int64_t wait_ms)
{
    int64_t deadline_ms = clock_monotonic_ms() + wait_ms;
    struct waiter self = {0};
    struct waiter **link = &pool->waiters;

    while (*link)
        link = &(*link)->next;
    *link = &self;
    while (!(pool->waiters == &self && has_room(pool, bytes)) &&
           condition_wait_until(&self.turn, &pool->lock, deadline_ms))
        continue;
    for (link = &pool->waiters; *link != &self;)
        link = &(*link)->next;
    *link = self.next;
    if (pool->waiters)
        condition_signal(&pool->waiters->turn);
    return has_room(pool, bytes);
}

static bool count_as_used(struct pool *pool, size_t bytes, int64_t wait_ms)
{
    bool may_pass = !pool->waiters || is_small(pool, bytes);

    if (!(may_pass && has_room(pool, bytes)) && (wait_ms <= 0 || !wait_for_room(pool, bytes, wait_ms)))
        return false;
    pool->used_bytes += bytes;
    return true;
}

/* Counts the step's bytes as used, and gives an idle chunk of that size if there is one. */
static bool reserve(struct pool *pool, size_t step, int64_t wait_ms, struct pooled **reused)
{
    LOCK_SCOPE(&pool->lock);

    if (!count_as_used(pool, step_bytes(step), wait_ms))
        return false;
    *reused = take_idle(pool, step);
    trim_to_limit(pool);
    return true;
}

static void give_back(struct pool *pool, size_t step, struct pooled *pooled)
{
    LOCK_SCOPE(&pool->lock);

    pool->used_bytes -= step_bytes(step);
    if (pooled) {
        ASAN_POISON_MEMORY_REGION(pooled->chunk.data, step_bytes(step));
        pooled->next = pool->idle[step];
        pool->idle[step] = pooled;
        pool->idle_bytes += step_bytes(step);
    }
    if (pool->waiters)
        condition_signal(&pool->waiters->turn);
}

int pool_take(struct pool *pool, size_t size, int64_t wait_ms, struct chunk **out, struct error *err)
{
    size_t step = step_for(MIN(size, pool->bytes_max));
    struct pooled *pooled;

    if (size > pool->bytes_max || step_bytes(step) > pool->bytes_max)
        return error_set(err, ERR_TOO_LARGE,
                         "a buffer of %zu bytes does not fit in a pool of %zu; raise --memory", size,
                         pool->bytes_max);
    if (!reserve(pool, step, wait_ms, &pooled))
        return error_set(err, ERR_BUSY, "all memory for transfers is in use; try again, or raise --memory");
    if (!pooled) {
        void *data = mmap(NULL, step_bytes(step), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

        if (data == MAP_FAILED) {
            give_back(pool, step, NULL);
            return error_set(err, ERR_BUSY, "the system has no memory for a transfer");
        }
        pooled = NEW(struct pooled);
        pooled->chunk.data = data;
        pooled->pool = pool;
        pooled->step = step;
    }
    pooled->chunk.size = size;
    atomic_store(&pooled->references, 1);
    ASAN_UNPOISON_MEMORY_REGION(pooled->chunk.data, size);
    *out = &pooled->chunk;
    return 0;
}

int pool_reserve(struct pool *pool, size_t size, int64_t wait_ms, struct error *err)
{
    size_t bytes = MIN(size, pool->bytes_max);
    LOCK_SCOPE(&pool->lock);

    if (!count_as_used(pool, bytes, wait_ms))
        return error_set(err, ERR_BUSY, "all memory for transfers is in use; try again, or raise --memory");
    pool->reserved_bytes += bytes;
    trim_to_limit(pool);
    return 0;
}

void pool_unreserve(struct pool *pool, size_t size)
{
    size_t bytes = MIN(size, pool->bytes_max);
    LOCK_SCOPE(&pool->lock);

    pool->used_bytes -= bytes;
    pool->reserved_bytes -= bytes;
    if (pool->waiters)
        condition_signal(&pool->waiters->turn);
}

size_t pool_bytes_used(struct pool *pool)
{
    LOCK_SCOPE(&pool->lock);

    return pool->used_bytes;
}

size_t pool_bytes_held(struct pool *pool)
{
    LOCK_SCOPE(&pool->lock);

    return pool->used_bytes - pool->reserved_bytes + pool->idle_bytes;
}

bool pool_has_waiters(struct pool *pool)
{
    LOCK_SCOPE(&pool->lock);

    return pool->waiters != NULL;
}

void pool_set_limit(struct pool *pool, size_t bytes)
{
    LOCK_SCOPE(&pool->lock);

    pool->limit_bytes = MIN(bytes, pool->bytes_max);
    trim_to_limit(pool);
    if (pool->waiters)
        condition_signal(&pool->waiters->turn);
}

size_t pool_bytes_max(const struct pool *pool)
{
    return pool->limit_bytes;
}

struct chunk *chunk_ref(struct chunk *chunk)
{
    if (chunk)
        atomic_fetch_add(&((struct pooled *)chunk)->references, 1);
    return chunk;
}

void chunk_unref(struct chunk *chunk)
{
    struct pooled *pooled = (struct pooled *)chunk;

    if (pooled && atomic_fetch_sub(&pooled->references, 1) == 1)
        give_back(pooled->pool, pooled->step, pooled);
}
