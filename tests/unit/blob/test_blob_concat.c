/* test_blob_concat.c - contiguous blobs, on a modelled cluster. */
#include <string.h>

#include "tarn/base/clock.h"
#include "tests/unit/blob/sample.h"
#include "tests/unit/blob/world.h"

#define WIDE ((struct profile){8, 4})
#define COPIES ((struct profile){1, 2})
#define OBJECT_BYTES 323000

static struct error err;

/* The sample's first `size` bytes, as ranges of random sizes from a striped blob and from copies, and a
 * trailer. */
static struct blob_concat plan_concat(struct profile profile, uint64_t size)
{
    struct blob *sources = ARENA_ARRAY(&world.arena, struct blob, 2);
    uint64_t trailer_at = size - sample_below(MIN(size, 100 * KIB) + 1);
    VECTOR(struct blob_range) ranges = {0};

    sources[0] = sample_write(&world.session, &world.arena, WIDE, size);
    sources[1] = sample_write(&world.session, &world.arena, COPIES, size);
    for (uint64_t at = 0, step = 0; at < trailer_at; at += step) {
        step = sample_below(MIN(trailer_at - at, 2 * MIB) + 1);
        *ARENA_PUSH(&world.arena, &ranges) = (struct blob_range){&sources[sample_below(2)], at, step};
    }
    world_heal();
    return (struct blob_concat){
        .owner = &sample_owner,
        .profile = profile,
        .ranges = ranges.items,
        .range_count = ranges.count,
        .trailer = slice_of(sample_bytes() + trailer_at, size - trailer_at),
    };
}

static struct blob write_contiguous(struct profile profile, uint64_t size)
{
    struct blob_concat concat = plan_concat(profile, size);

    assert_ok(blob_concat(&world.session, &concat, &world.arena, &err));
    assert_true(concat.blob.layout.contiguous);
    assert_int_equal(concat.blob.layout.size, size);
    world_heal();
    return concat.blob;
}

static int read_range(const struct blob *blob, uint64_t offset, uint64_t size)
{
    return sample_read(&world.session, blob, offset, size, &err);
}

static void check_order_of_bytes(const struct blob *blob)
{
    uint64_t size = blob->layout.size, share = (size + blob->layout.k - 1) / blob->layout.k;

    for (uint64_t at = 0; at < share * blob->layout.k; at += at + 5000 < size ? 1 + sample_below(5000) : 1) {
        const uint8_t *shard = world_shard(blob, (uint32_t)(at / share))->data;

        assert_int_equal(shard[at % share / BLOCK_BYTES * FRAME_BYTES + at % share % BLOCK_BYTES],
                         at < size ? sample_bytes()[at] : 0);
    }
}

static void each_shard_holds_a_run_and_any_loss_reads_back(void **state)
{
    const struct profile profiles[] = {COPIES, {2, 1}, {3, 2}, WIDE};

    (void)state;
    for (size_t p = 0; p < COUNT_OF(profiles); p++) {
        uint64_t k = profiles[p].k;
        const uint64_t sizes[] = {1, k + 1, k * BLOCK_BYTES - 1, k * BLOCK_BYTES + 1, k * MIB, k * MIB + 1};

        for (size_t s = 0; s < COUNT_OF(sizes); s++) {
            struct blob blob = write_contiguous(profiles[p], sizes[s]);
            uint64_t offset = sample_below(sizes[s]);

            check_order_of_bytes(&blob);
            assert_int_equal(read_range(&blob, 0, sizes[s]), 0);
            for (uint32_t i = 0; i < profiles[p].m; i++)
                world.drives[1 + sample_below(blob_width(&blob))].failure = ERR_NOT_FOUND;
            assert_ok(read_range(&blob, 0, sizes[s]));
            assert_ok(read_range(&blob, offset, 1 + sample_below(sizes[s] - offset)));
            world_heal();
        }
    }
}

static void an_object_is_one_read_wherever_it_lies_in_a_shard(void **state)
{
    struct blob blob = write_contiguous(WIDE, 24 * MIB);

    (void)state;
    for (int i = 0; i < 50; i++) {
        uint64_t shard = sample_below(8);

        world_heal();
        assert_int_equal(
            read_range(&blob, shard * 3 * MIB + sample_below(3 * MIB - OBJECT_BYTES), OBJECT_BYTES), 0);
        assert_int_equal(world.reads, 1);
        assert_int_equal(world.last_read_drive, blob.shards[shard].drive);
        assert_in_range(world.read_bytes, 10 * FRAME_BYTES, 11 * FRAME_BYTES);
    }
}

static void reading_around_a_drive_touches_only_the_objects_blocks(void **state)
{
    struct blob blob = write_contiguous(WIDE, 24 * MIB);
    struct world_drive *drive = &world.drives[blob.shards[1].drive];

    (void)state;
    drive->known_offline = true;
    assert_ok(read_range(&blob, 4 * MIB - BLOCK_BYTES, OBJECT_BYTES));
    assert_int_equal(world.reads, 8);
    assert_int_equal(world.read_bytes, 8 * 10 * FRAME_BYTES);

    world_heal();
    drive->latency_ms = 20 * SECOND_MS;
    int64_t started_ms = clock_monotonic_ms();
    assert_ok(read_range(&blob, 4 * MIB - BLOCK_BYTES, OBJECT_BYTES));
    assert_true(clock_monotonic_ms() - started_ms < SECOND_MS);
    assert_in_range(world.read_bytes, 8 * 10 * FRAME_BYTES, 9 * 10 * FRAME_BYTES);
}

static void it_reads_back_around_a_drive_with_little_memory(void **state)
{
    struct blob blob = write_contiguous(WIDE, 20 * MIB + 3);

    (void)state;
    world_set_pool(2 * MIB);
    world.drives[blob.shards[2].drive].failure = ERR_IO;
    assert_ok(read_range(&blob, 1000, 20 * MIB - 1000));
}

static void rebuilt_shards_equal_the_lost_ones(void **state)
{
    struct blob blob = write_contiguous((struct profile){4, 2}, 9 * MIB + 1);
    struct blob_rebuild rebuild = {.drives = {[3] = 11, [5] = 12}};

    (void)state;
    world.drives[blob.shards[3].drive].failure = world.drives[blob.shards[5].drive].failure = ERR_NOT_FOUND;
    assert_ok(blob_rebuild(&world.session, &sample_owner, &blob, &rebuild, &err));

    struct blob rebuilt = {.layout = blob.layout, .shards = rebuild.shards};
    for (uint32_t i = 3; i <= 5; i += 2)
        assert_memory_equal(world_shard(&rebuilt, i)->data, world_shard(&blob, i)->data,
                            world_shard(&blob, i)->size);
}

static void widening_keeps_the_layout_and_the_lineage(void **state)
{
    struct blob narrow[] = {
        write_contiguous((struct profile){3, 2}, 10 * MIB + 5),
        sample_write(&world.session, &world.arena, (struct profile){3, 2}, 10 * MIB + 5),
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(narrow); i++) {
        struct blob wide = {0};
        uint64_t expiry_us = 0;

        narrow[i].wanted = WIDE;
        assert_ok(
            blob_widen(&world.session, &sample_owner, &narrow[i], &world.arena, &wide, &expiry_us, &err));
        assert_int_equal(wide.layout.k, 8);
        assert_int_equal(wide.layout.contiguous, narrow[i].layout.contiguous);
        assert_memory_equal(wide.layout.id, narrow[i].layout.id, BLOB_LINEAGE_BYTES);
        assert_int_equal(read_range(&wide, 0, wide.layout.size), 0);
    }
}

static void an_unreadable_range_is_named_and_nothing_stays(void **state)
{
    struct blob good = sample_write(&world.session, &world.arena, WIDE, 12 * MIB);
    struct blob bad = sample_write(&world.session, &world.arena, COPIES, 1000);
    struct blob_range ranges[] = {
        {&good, 0, 2 * MIB}, {&good, 0, 9 * MIB}, {&bad, 0, 1000}, {&good, 0, 12 * MIB}};
    struct blob_concat concat = {.owner = &sample_owner, .profile = WIDE, .ranges = ranges, .range_count = 4};

    (void)state;
    for (uint32_t i = 0; i < 3; i++)
        world_shard(&bad, i)->data[5] ^= 1;
    assert_int_equal(blob_concat(&world.session, &concat, &world.arena, &err), ERR_CORRUPT);
    assert_int_equal(concat.unreadable, 2);
    assert_int_equal(world_live_shards(), 12 + 3);

    ranges[1].offset = 4 * MIB;
    assert_int_equal(blob_concat(&world.session, &concat, &world.arena, &err), ERR_INVALID);
    assert_int_equal(concat.unreadable, 1);
}

static void on_full_drives_only_a_whole_blob_that_frees_space_is_written(void **state)
{
    struct blob_concat concat = plan_concat(WIDE, MIB);

    (void)state;
    world.full = true;
    assert_int_equal(blob_concat(&world.session, &concat, &world.arena, &err), ERR_NO_SPACE);
    concat.frees_space = true;
    world.drives[5].failure = ERR_NO_SPACE;
    concat.range_count = 0;
    concat.trailer = slice_of(sample_bytes(), MIB);
    assert_int_equal(blob_concat(&world.session, &concat, &world.arena, &err), ERR_NO_SPACE);
    world.drives[5].failure = 0;
    assert_ok(blob_concat(&world.session, &concat, &world.arena, &err));
    assert_false(blob_is_degraded(&concat.blob));
}

static bool proceed_for_a_while(void *context, uint64_t bytes)
{
    return (*(uint64_t *)context += bytes) < 12 * MIB;
}

static void the_caller_can_call_it_off(void **state)
{
    struct blob_concat concat = plan_concat(WIDE, 20 * MIB);
    uint64_t written = 0;

    (void)state;
    concat.proceed = proceed_for_a_while;
    concat.context = &written;
    assert_int_equal(blob_concat(&world.session, &concat, &world.arena, &err), ERR_CANCELLED);
    assert_int_equal(concat.unreadable, SIZE_MAX);
    assert_int_equal(world_live_shards(), 12 + 3);
}

static void memory_does_not_grow_with_the_size(void **state)
{
    struct blob source = sample_write(&world.session, &world.arena, WIDE, 16 * MIB);
    struct blob_range ranges[8];
    struct blob_concat concat = {.owner = &sample_owner, .profile = WIDE, .ranges = ranges, .range_count = 8};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        ranges[i] = (struct blob_range){&source, 0, 16 * MIB};
    world_set_pool(GIB);
    assert_ok(blob_concat(&world.session, &concat, &world.arena, &err));
    assert_in_range(world.pool_peak, 12 * MIB, 40 * MIB);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, world_setup, world_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_shard_holds_a_run_and_any_loss_reads_back),
        TEST(an_object_is_one_read_wherever_it_lies_in_a_shard),
        TEST(reading_around_a_drive_touches_only_the_objects_blocks),
        TEST(it_reads_back_around_a_drive_with_little_memory),
        TEST(rebuilt_shards_equal_the_lost_ones),
        TEST(widening_keeps_the_layout_and_the_lineage),
        TEST(an_unreadable_range_is_named_and_nothing_stays),
        TEST(on_full_drives_only_a_whole_blob_that_frees_space_is_written),
        TEST(the_caller_can_call_it_off),
        TEST(memory_does_not_grow_with_the_size),
    };

    sample_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
