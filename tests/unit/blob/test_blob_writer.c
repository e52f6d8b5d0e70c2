/* test_blob_writer.c - writing and rebuilding, on a modelled cluster. */
#include <string.h>

#include "tarn/base/clock.h"
#include "tests/unit/blob/sample.h"
#include "tests/unit/blob/world.h"

#define WIDE ((struct profile){8, 4})
#define NARROW ((struct profile){4, 2})
#define COPIES ((struct profile){1, 2})

static struct error err;

static struct blob write_blob(struct profile profile, uint64_t size)
{
    return sample_write(&world.session, &world.arena, profile, size);
}

static uint32_t missing_shards(const struct blob *blob)
{
    uint32_t missing = 0;

    for (uint32_t i = 0; i < blob->layout.k + blob->layout.m; i++) {
        if (blob->shards[i].drive == 0)
            missing |= mask_bit(i);
        else
            assert_ok(blob_verify_shard(&world.session, blob, i, &err));
    }
    assert_int_equal(blob_is_degraded(blob), missing != 0);
    assert_ok(sample_read(&world.session, blob, 0, blob->layout.size, &err));
    return missing;
}

static struct blob_writer *begin(struct profile profile, uint64_t size, uint64_t fed)
{
    struct blob_writer *writer = NULL;

    assert_ok(blob_writer_new(&world.session, &sample_owner, profile, size, &writer, &err));
    assert_ok(sample_feed(writer, 0, fed, &err));
    return writer;
}

static int finish(struct blob_writer *writer, uint64_t size, uint64_t fed, struct blob *out)
{
    uint64_t expiry_us = 0;
    int status = sample_feed(writer, fed, size, &err);

    if (status == 0)
        status = blob_writer_seal(writer, &world.arena, out, &expiry_us, &err);
    blob_writer_free(writer);
    return status;
}

static void a_small_blob_is_one_call_a_shard_and_copies_share_memory(void **state)
{
    struct blob blob = write_blob(COPIES, 100 * KIB);

    (void)state;
    assert_int_equal(world.writes, 3);
    assert_in_range(world.pool_peak, 100 * KIB, 120 * KIB);
    assert_int_equal(missing_shards(&blob), 0);
    assert_int_equal(blob_raw_bytes(&blob), 3 * 108 * KIB);
}

static void the_expiry_grows_with_the_size(void **state)
{
    uint64_t expected_us = (uint64_t)world.now_us + (15 * 60 + 16) * 1000000ULL;
    struct blob_writer *writer = begin(WIDE, MIB, MIB);
    struct blob blob;
    uint64_t expiry_us = 0;

    (void)state;
    assert_ok(blob_writer_seal(writer, &world.arena, &blob, &expiry_us, &err));
    blob_writer_free(writer);
    assert_int_equal(expiry_us, expected_us);
    assert_int_equal(world_shard(&blob, 11)->expiry_us, expected_us);
}

static void a_narrowed_blob_remembers_its_profile(void **state)
{
    struct blob blob = write_blob((struct profile){12, 4}, MIB);

    (void)state;
    assert_int_equal(blob.layout.k, 8);
    assert_int_equal(blob.wanted.k, 12);
    assert_int_equal(write_blob(WIDE, MIB).wanted.k, 0);
}

static void the_size_is_exact(void **state)
{
    struct blob_writer *writer = begin(NARROW, 9 * MIB, 5 * MIB);
    struct blob blob;

    (void)state;
    assert_int_equal(blob_writer_write(writer, slice_of(sample_bytes(), 4 * MIB + 1), &err), ERR_INVALID);
    assert_int_equal(finish(writer, 8 * MIB, 5 * MIB, &blob), ERR_INVALID);
    assert_int_equal(world_live_shards(), 0);
}

static void a_write_outlives_a_dead_node_but_not_one_more_drive(void **state)
{
    struct blob_writer *writer = begin(WIDE, 25 * MIB, 18 * MIB);
    struct blob blob = {0};

    (void)state;
    world.nodes[2].dead = true;
    assert_ok(finish(writer, 25 * MIB, 18 * MIB, &blob));
    assert_int_equal(missing_shards(&blob), 0x222);

    size_t before = world_live_shards();

    world.drives[3].failure = ERR_IO;
    assert_int_equal(finish(begin(WIDE, MIB, 0), MIB, 0, &blob), ERR_UNAVAILABLE);
    assert_int_equal(world_live_shards(), before);
}

static void a_frozen_node_costs_under_a_second(void **state)
{
    static const uint64_t frozen_at[] = {0, 3 * MIB, 17 * MIB};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(frozen_at); i++) {
        world_heal();

        int64_t started_ms = clock_monotonic_ms();
        struct blob_writer *writer = begin(WIDE, 25 * MIB, frozen_at[i]);
        struct blob blob = {0};

        world.nodes[3].frozen = true;
        assert_ok(finish(writer, 25 * MIB, frozen_at[i], &blob));
        assert_in_range(clock_monotonic_ms() - started_ms, 0, 800);
        assert_int_equal(missing_shards(&blob), 0x444);
    }
}

static void shards_move_off_a_frozen_node_or_a_full_drive(void **state)
{
    int64_t started_ms = clock_monotonic_ms();

    (void)state;
    world.nodes[2].frozen = true;
    world.drives[3].failure = ERR_NO_SPACE;

    struct blob blob = write_blob(NARROW, 13 * MIB);

    assert_in_range(clock_monotonic_ms() - started_ms, 0, 800);
    assert_int_equal(missing_shards(&blob), 0);
}

static void load_degrades_nothing(void **state)
{
    (void)state;
    for (uint32_t node = 1; node <= WORLD_NODES; node++)
        world.nodes[node].latency_ms = 600 + 200 * node;
    world.drives[7].latency_ms = 4000;
    world.drives[8].busy_for = 3;

    struct blob blob = write_blob(WIDE, 17 * MIB);

    world_heal();
    assert_int_equal(missing_shards(&blob), 0);

    world.drives[7].latency_ms = 2000; /* one long sync on a node that answers */
    blob = write_blob(WIDE, MIB);
    assert_int_equal(missing_shards(&blob), 0);
}

static void a_hung_drive_is_left_behind(void **state)
{
    int64_t started_ms = clock_monotonic_ms();

    (void)state;
    world.drives[5].latency_ms = HOUR_MS;

    struct blob blob = write_blob(WIDE, 25 * MIB);

    assert_in_range(clock_monotonic_ms() - started_ms, 0, 3200);
    assert_int_equal(missing_shards(&blob), mask_bit(4));

    world.drives[5].known_offline = true;
    started_ms = clock_monotonic_ms();
    write_blob(WIDE, MIB);
    assert_in_range(clock_monotonic_ms() - started_ms, 0, 300);
}

static void a_drive_is_left_as_soon_as_its_node_reports_a_hang(void **state)
{
    (void)state;
    for (uint32_t drive = 5; drive <= 6; drive++) { /* on this node, and on another */
        int64_t started_ms = clock_monotonic_ms();

        world_heal();
        world.drives[drive] = (struct world_drive){.latency_ms = HOUR_MS, .hangs_at_ms = started_ms + 1200};

        struct blob blob = write_blob(WIDE, 25 * MIB);

        assert_in_range(clock_monotonic_ms() - started_ms, 1200, 1400);
        assert_int_equal(missing_shards(&blob), mask_bit(drive - 1));
    }
}

static void a_client_that_pauses_loses_no_shard(void **state)
{
    struct blob_writer *writer = begin(WIDE, 17 * MIB, 8 * MIB);
    struct blob blob = {0};

    (void)state;
    clock_sleep_us(5 * MINUTE_MS * 1000);
    assert_ok(finish(writer, 17 * MIB, 8 * MIB, &blob));
    assert_int_equal(missing_shards(&blob), 0);
}

static void one_stripe_of_memory_is_enough(void **state)
{
    struct blob_writer *second = NULL;
    struct blob blob = {0};

    (void)state;
    world_set_pool(14 * MIB);

    struct blob_writer *writer = begin(WIDE, 25 * MIB, 0);

    assert_int_equal(blob_writer_new(&world.session, &sample_owner, WIDE, 8 * MIB, &second, &err), ERR_BUSY);
    assert_ok(finish(writer, 25 * MIB, 0, &blob));
    assert_int_equal(missing_shards(&blob), 0);
}

static void rebuilt_shards_equal_the_old_ones(void **state)
{
    const struct profile profiles[] = {NARROW, COPIES};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(profiles); i++) {
        world_heal();

        struct blob blob = write_blob(profiles[i], 9 * MIB + 12345);
        uint32_t last = profiles[i].k + 1;
        struct blob_rebuild rebuild = {0};

        world.drives[1].failure = world.drives[last + 1].failure = ERR_IO;
        rebuild.drives[0] = 10;
        rebuild.drives[last] = 11;
        clock_sleep_us(HOUR_MS * 1000);
        assert_ok(blob_rebuild(&world.session, &sample_owner, &blob, &rebuild, &err));
        assert_true(rebuild.expiry_us > (uint64_t)world.now_us);

        struct blob rebuilt = {.shards = rebuild.shards};

        for (uint32_t shard = 0; shard <= last; shard += last)
            assert_memory_equal(world_shard(&rebuilt, shard)->data, world_shard(&blob, shard)->data,
                                world_shard(&blob, shard)->size);
    }
}

static void a_readable_shard_is_copied_and_its_rot_rebuilt(void **state)
{
    struct blob blob = write_blob(NARROW, 8 * MIB);
    struct blob_rebuild rebuild = {.drives[2] = 9};

    (void)state;
    assert_ok(blob_rebuild(&world.session, &sample_owner, &blob, &rebuild, &err));
    assert_int_equal(world.reads, 2);

    world_shard(&blob, 2)->data[MIB + 5000] ^= 1;
    assert_int_equal(blob_verify_shard(&world.session, &blob, 2, &err), ERR_CORRUPT);
    assert_ok(blob_rebuild(&world.session, &sample_owner, &blob, &rebuild, &err));
    blob.shards[2] = rebuild.shards[2];
    assert_int_equal(missing_shards(&blob), 0);
}

static void a_failed_rebuild_leaves_nothing(void **state)
{
    struct blob blob = write_blob(NARROW, 8 * MIB);
    struct blob_rebuild rebuild = {.drives[0] = 9};

    (void)state;
    for (uint32_t shard = 0; shard < 3; shard++)
        world_shard(&blob, shard)->data[MIB + 5000] ^= 1;
    assert_int_equal(blob_rebuild(&world.session, &sample_owner, &blob, &rebuild, &err), ERR_CORRUPT);
    assert_int_equal(world_live_shards(), 6);
}

static void delete_tells_what_remains(void **state)
{
    struct blob blob = write_blob(NARROW, MIB);

    (void)state;
    world.nodes[2].dead = true;
    assert_int_equal(blob_delete(&world.session, &blob), 0x22);
    assert_int_equal(world_live_shards(), 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, world_setup, world_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_small_blob_is_one_call_a_shard_and_copies_share_memory),
        TEST(the_expiry_grows_with_the_size),
        TEST(a_narrowed_blob_remembers_its_profile),
        TEST(the_size_is_exact),
        TEST(a_write_outlives_a_dead_node_but_not_one_more_drive),
        TEST(a_frozen_node_costs_under_a_second),
        TEST(shards_move_off_a_frozen_node_or_a_full_drive),
        TEST(load_degrades_nothing),
        TEST(a_hung_drive_is_left_behind),
        TEST(a_drive_is_left_as_soon_as_its_node_reports_a_hang),
        TEST(a_client_that_pauses_loses_no_shard),
        TEST(one_stripe_of_memory_is_enough),
        TEST(rebuilt_shards_equal_the_old_ones),
        TEST(a_readable_shard_is_copied_and_its_rot_rebuilt),
        TEST(a_failed_rebuild_leaves_nothing),
        TEST(delete_tells_what_remains),
    };

    sample_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
