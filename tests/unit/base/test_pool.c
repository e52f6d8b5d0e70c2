#include <stdatomic.h>
#include <string.h>

#include "tarn/base/clock.h"
#include "tarn/base/pool.h"
#include "tarn/base/thread.h"
#include "tarn/base/worker.h"
#include "tests/unit/unit.h"

static void a_pool_refuses_what_it_does_not_have(void **state)
{
    struct pool *pool = pool_new(4 * MIB);
    struct chunk *held, *other;
    struct error err;

    (void)state;
    assert_int_equal(pool_take(pool, 5 * MIB, 0, &held, &err), ERR_TOO_LARGE);
    assert_int_equal(pool_take(pool, 3 * MIB, 0, &held, &err), 0);
    chunk_unref(chunk_ref(held));
    assert_int_equal(pool_take(pool, 2 * MIB, 10, &other, &err), ERR_BUSY);
    chunk_unref(held);
    assert_int_equal(pool_take(pool, 4 * MIB, 0, &other, &err), 0);
    chunk_unref(other);
    assert_int_equal(pool_bytes_used(pool), 0);
    pool_free(pool);
}

static void reserved_room_is_used_but_not_held(void **state)
{
    struct pool *pool = pool_new(4 * MIB);
    struct chunk *chunk;
    struct error err;

    (void)state;
    assert_int_equal(pool_reserve(pool, 3 * MIB, 0, &err), 0);
    assert_int_equal(pool_bytes_held(pool), 0);
    assert_int_equal(pool_take(pool, 2 * MIB, 10, &chunk, &err), ERR_BUSY);
    assert_int_equal(pool_reserve(pool, 2 * MIB, 10, &err), ERR_BUSY);
    pool_unreserve(pool, 3 * MIB);
    assert_int_equal(pool_reserve(pool, 5 * MIB, 0, &err), 0);
    assert_int_equal(pool_bytes_used(pool), 4 * MIB);
    pool_unreserve(pool, 5 * MIB);
    assert_int_equal(pool_bytes_used(pool), 0);
    pool_free(pool);
}

struct crowd {
    struct pool *pool;
    atomic_size_t turn, served, holding, faults;
};

static void take_and_fill(void *argument)
{
    struct crowd *crowd = argument;
    size_t size = atomic_fetch_add(&crowd->turn, 1) * 7919 % (600 * KIB);
    struct chunk *chunk;
    struct error err;

    if (pool_take(crowd->pool, size, MINUTE_MS, &chunk, &err) < 0)
        return;
    crowd->faults += atomic_fetch_add(&crowd->holding, size) + size > pool_bytes_max(crowd->pool) ||
                     (uintptr_t)chunk->data % 4096 != 0;
    memset(chunk->data, 1, size);
    crowd->holding -= size;
    chunk_unref(chunk);
    crowd->served++;
}

static void every_waiter_is_served_within_the_bound(void **state)
{
    struct crowd crowd = {.pool = pool_new(MIB)};
    struct workers *workers = workers_new("test", 8, 500);
    struct error err;

    (void)state;
    for (size_t i = 0; i < 500; i++)
        assert_int_equal(workers_submit(workers, take_and_fill, &crowd, &err), 0);
    workers_free(workers);
    assert_int_equal(crowd.served, 500);
    assert_int_equal(crowd.faults, 0);
    pool_free(crowd.pool);
}

static void wait_for_lock(void *lock)
{
    LOCK_SCOPE(lock);
}

static void a_full_queue_refuses_at_once(void **state)
{
    struct workers *workers = workers_new("test", 2, 3);
    struct mutex lock = {0};
    struct error err;

    (void)state;
    mutex_lock(&lock);
    for (size_t i = 0; i < 5; i++)
        assert_int_equal(workers_submit(workers, wait_for_lock, &lock, &err), 0);
    assert_int_equal(workers_submit(workers, wait_for_lock, &lock, &err), ERR_BUSY);
    mutex_unlock(&lock);
    workers_free(workers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_refuses_what_it_does_not_have),
        cmocka_unit_test(reserved_room_is_used_but_not_held),
        cmocka_unit_test(every_waiter_is_served_within_the_bound),
        cmocka_unit_test(a_full_queue_refuses_at_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
