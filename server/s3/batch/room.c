/* room.c - the memory of batches. Each waits once, for the least that it needs, and does without more if the
 * node has none to spare. */
#include <stdlib.h>

#include "server/s3/batch/state.h"
#include "tarn/base/clock.h"

#define SHARE_PERCENT 50
#define MEMBER_CACHE_PERCENT 12 /* on top of the pool */
#define ROOM_WAIT_MS (8 * SECOND_MS)
#define ROOM_BYTES_MAX (64 * MIB)
#define GROUP_BYTES_MAX (4 * MIB)
/* Records are in this many places while they arrive. */
#define GROUP_COPIES 3

struct batches *batches_new(struct pool *pool)
{
    struct batches *batches = NEW(struct batches);

    batches->pool = pool;
    batches->share = pool_new(pool_bytes_max(pool) / 100 * SHARE_PERCENT);
    batches->members = member_cache_new(pool_bytes_max(pool) / 100 * MEMBER_CACHE_PERCENT);
    return batches;
}

void batches_free(struct batches *batches)
{
    member_cache_free(batches->members);
    pool_free(batches->share);
    free(batches);
}

static int reserve(struct batch *batch, size_t bytes, int64_t wait_ms, struct error *err)
{
    struct batches *batches = batch->request->batches;

    if (pool_reserve(batches->share, bytes, wait_ms, err) < 0)
        return err->code;
    if (pool_reserve(batches->pool, bytes, wait_ms, err) < 0) {
        pool_unreserve(batches->share, bytes);
        return err->code;
    }
    batch->room_bytes += bytes;
    return 0;
}

static void unreserve(struct batch *batch, size_t bytes)
{
    pool_unreserve(batch->request->batches->pool, bytes);
    pool_unreserve(batch->request->batches->share, bytes);
    batch->room_bytes -= bytes;
}

int get_batch_reserve(struct s3_request *request, size_t body_size, struct error *err)
{
    /* For the parser's tree, and once that is freed, for the plan and two groups. */
    size_t for_items = MIN(512 * KIB + 2048 * body_size, 16 * MIB);

    if (request->state)
        return 0;

    struct batch *batch = request->state = ARENA_NEW(&request->arena, struct batch);

    batch->request = request;
    batch->group_bytes = MIN(for_items / (GROUP_COPIES + 2), GROUP_BYTES_MAX);
    return reserve(batch, MIN(3 * body_size + for_items, pool_bytes_max(request->batches->share)),
                   ROOM_WAIT_MS, err);
}

static size_t bytes_needed(const struct batch *batch, bool opens_more)
{
    return batch->request->body.bytes.size + arena_bytes(&batch->request->arena) + batch->kept_bytes +
           WINDOW_BYTES_MIN + (opens_more ? GROUP_COPIES * batch->group_bytes : 0);
}

/* Those who wait for their least come first. */
static bool can_spare(struct pool *pool, size_t bytes)
{
    return !pool_has_waiters(pool) && pool_bytes_used(pool) + bytes <= pool_bytes_max(pool) / 4 * 3;
}

bool batch_room_grow(struct batch *batch, size_t more_bytes)
{
    size_t needed = bytes_needed(batch, true) + more_bytes;
    struct error full;

    return needed <= batch->room_bytes ||
           (needed <= ROOM_BYTES_MAX &&
            can_spare(batch->request->batches->share, needed - batch->room_bytes) &&
            reserve(batch, needed - batch->room_bytes, 0, &full) == 0);
}

void batch_room_shrink(struct batch *batch)
{
    unreserve(batch, batch->room_bytes - MIN(bytes_needed(batch, batch->must_reopen), batch->room_bytes));
}

struct chunk *batch_take_window(struct batch *batch, size_t size)
{
    struct batches *batches = batch->request->batches;
    struct chunk *window = NULL;
    struct error full;

    return can_spare(batches->pool, size) && pool_take(batches->pool, size, 0, &window, &full) == 0 ? window
                                                                                                    : NULL;
}

void batch_room_release(struct batch *batch)
{
    unreserve(batch, batch->room_bytes);
}
