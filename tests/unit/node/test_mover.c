/* The mover of a real node. No repair runs here, so nothing else brings a key to its new store. */
#include "tests/unit/object/lake.h"

#include <sys/stat.h>

#include "server/node/change.h"
#include "server/node/state.h"
#include "tarn/members.h"

#define KEYS 20
#define PATIENCE_MS (2 * MINUTE_MS)

static struct slice key_name(int number)
{
    return slice_from(arena_printf(&lake.arena, "key %d", number));
}

static void put_keys(void)
{
    for (int i = 0; i < KEYS; i++)
        lake_put(key_name(i), key_name(i));
}

static void expect_keys(void)
{
    for (int i = 0; i < KEYS; i++)
        lake_expect(key_name(i), NULL, key_name(i));
}

static bool has_no_partitions(uint32_t store)
{
    HELD_CATALOG catalog = cluster_catalog(lake.cluster);

    return catalog_partitions_on(catalog, store) == 0;
}

static void await_no_partitions(uint32_t store)
{
    for (int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS; !has_no_partitions(store);
         clock_sleep_us(10000))
        assert_true(clock_monotonic_ms() < deadline_ms);
}

static uint32_t first_store(void)
{
    return lake.session.catalog->stores.items[0].id;
}

static const char *store_path(const char *suffix)
{
    return arena_printf(&lake.arena, "%.*s%s", SLICE_ARGS(lake.session.catalog->stores.items[0].path),
                        suffix);
}

static void add_store(const char *path, uint32_t replaces)
{
    struct new_device store = {lake.session.catalog->nodes.items[0].id, true, slice_from(path), replaces};
    struct device_added added = {0};

    assert_int_equal(mkdir(path, 0700), 0);
    assert_ok(cluster_add_device(lake.cluster, &store, &added, &err));
}

static void replace_the_only_store(void)
{
    uint32_t old = first_store();

    add_store(store_path("-new"), old);
    await_no_partitions(old);
}

static void a_move_carries_every_key(void **state)
{
    (void)state;
    put_keys();
    replace_the_only_store();
    expect_keys();
}

/* An orphan's fence, for one, rests on a vote that no later ballot may undercut. */
static void a_joiner_starts_above_the_votes_of_the_old_members(void **state)
{
    uint64_t voted_us = registers_now_us(cluster_registers(lake.cluster)) + (uint64_t)DAY_MS * 1000;

    (void)state;
    lake_advance_ballots(key_name(0), DAY_MS);
    replace_the_only_store();

    HELD_CATALOG catalog = cluster_catalog(lake.cluster);
    assert_true(catalog->map.floor_us >= voted_us);
}

static int move_to_a_dead_store(struct catalog *draft, void *argument, struct error *err)
{
    struct store_address dead = {(uint32_t)catalog_new_id(draft), draft->nodes.items[0].id};

    (void)err;
    *ARENA_PUSH(&draft->arena, &draft->stores) =
        (struct device_entry){.id = dead.store, .node = dead.node, .uuid = {1}, .path = SLICE("/dead")};
    for (uint32_t i = 0; i < draft->map.count; i++)
        draft->map.partitions[i].next = (struct replica_set){1, {dead}};
    draft->map.move_id = catalog_new_id(draft);
    draft->map.move_fenced = false;
    *(uint32_t *)argument = dead.store;
    return 1;
}

static void a_move_to_a_store_that_has_died_is_called_off(void **state)
{
    uint32_t dead = 0;

    (void)state;
    put_keys();
    /* So that the catalog keeps a majority without it. */
    add_store(store_path("-second"), 0);
    assert_ok(change_unconfirmed(lake.cluster, move_to_a_dead_store, &dead, &err));
    await_no_partitions(dead);
    expect_keys();
    put_keys();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAKE_TEST_ONE_STORE(a_move_carries_every_key),
        LAKE_TEST_ONE_STORE(a_joiner_starts_above_the_votes_of_the_old_members),
        LAKE_TEST_ONE_STORE(a_move_to_a_store_that_has_died_is_called_off),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
