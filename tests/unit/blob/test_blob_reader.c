/* test_blob_reader.c - reading, on a modelled cluster. */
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
    struct blob blob = sample_write(&world.session, &world.arena, profile, size);

    world_heal();
    return blob;
}

static int read_range(const struct blob *blob, uint64_t offset, uint64_t size)
{
    return sample_read(&world.session, blob, offset, size, &err);
}

static int read_all(const struct blob *blob)
{
    return read_range(blob, 0, blob->layout.size);
}

static void check_every_loss(struct profile profile, uint64_t size)
{
    struct blob blob = write_blob(profile, size);
    uint32_t count = profile.k + profile.m;

    for (uint32_t lost = 0; lost < mask_bit(count); lost++) {
        if (mask_count(lost) > profile.m)
            continue;
        for (uint32_t shard = 0; shard < count; shard++)
            world.drives[shard + 1].failure = lost & mask_bit(shard) ? ERR_NOT_FOUND : 0;
        assert_ok(read_all(&blob));
    }
    world_heal();
    assert_int_equal(blob_delete(&world.session, &blob), 0);
}

static void every_loss_reads_back_around_every_border(void **state)
{
    const struct profile profiles[] = {COPIES, {2, 0}, {2, 1}, {3, 2}, NARROW};

    (void)state;
    for (size_t p = 0; p < COUNT_OF(profiles); p++) {
        uint64_t k = profiles[p].k;
        const uint64_t borders[] = {2, k + 1, BLOCK_BYTES, k * BLOCK_BYTES, MIB, k * MIB};

        for (size_t b = 0; b < COUNT_OF(borders); b++)
            for (uint64_t size = borders[b] - 1; size <= borders[b] + 1; size++)
                check_every_loss(profiles[p], size);
    }
    check_every_loss(WIDE, 7);
    check_every_loss(WIDE, 8 * BLOCK_BYTES + 1);
}

static void a_healthy_read_touches_only_its_blocks(void **state)
{
    struct blob blob = write_blob(WIDE, 17 * MIB);

    (void)state;
    assert_int_equal(read_range(&blob, 9 * MIB + 1000, 256 * KIB), 0);
    assert_int_equal(world.reads, 1);
    assert_int_equal(world.read_bytes, 9 * FRAME_BYTES);
    world_heal();
    assert_int_equal(read_all(&blob), 0);
    assert_int_equal(world.read_bytes, 17 * 32 * FRAME_BYTES);
}

static void a_read_around_a_dead_node_fetches_no_more(void **state)
{
    struct blob blob = write_blob(WIDE, 24 * MIB);

    (void)state;
    for (uint32_t drive = 4; drive <= WORLD_DRIVES; drive += WORLD_NODES)
        world.drives[drive].known_offline = true;
    world.nodes[4].dead = true;
    assert_int_equal(read_all(&blob), 0);
    assert_int_equal(world.read_bytes, 24 * 32 * FRAME_BYTES);
}

static void the_local_copy_comes_first(void **state)
{
    struct blob blob = write_blob(COPIES, 100 * KIB);
    struct shard_location local = blob.shards[0];

    (void)state;
    blob.shards[0] = blob.shards[2];
    blob.shards[2] = local;
    assert_int_equal(read_all(&blob), 0);
    assert_int_equal(world.reads, 1);
    assert_int_equal(world.last_read_drive, local.drive);
}

static void a_frozen_node_is_hedged_around(void **state)
{
    struct blob blob = write_blob(WIDE, 25 * MIB);
    int64_t started_ms = clock_monotonic_ms();

    (void)state;
    world.nodes[2].frozen = true;
    assert_int_equal(read_range(&blob, MIB, 256 * KIB), 0);
    assert_in_range(clock_monotonic_ms() - started_ms, 0, 200);
    started_ms = clock_monotonic_ms();
    assert_int_equal(read_all(&blob), 0);
    assert_in_range(clock_monotonic_ms() - started_ms, 0, 700);
}

static void slow_shards_are_waited_for_when_needed(void **state)
{
    struct blob blob = write_blob(NARROW, 5 * MIB);

    (void)state;
    world.drives[1].failure = world.drives[2].failure = ERR_IO;
    world.drives[3].latency_ms = 5000;
    world.drives[5].busy_for = 2;
    assert_int_equal(read_all(&blob), 1);
    world.drives[3].latency_ms = HOUR_MS;
    assert_int_equal(read_all(&blob), ERR_UNAVAILABLE);
}

static void rot_in_every_shard_is_survived_block_by_block(void **state)
{
    struct blob blob = write_blob(NARROW, 4 * MIB);

    (void)state;
    for (uint32_t shard = 0; shard < 6; shard++)
        world_shard(&blob, shard)->data[shard % 3 * FRAME_BYTES + shard] ^= 0x40;
    assert_int_equal(read_all(&blob), 1);
    assert_int_equal(read_range(&blob, MIB + 40000, 10), 1);

    memset(world_shard(&blob, 1)->data, 0, FRAME_BYTES);
    assert_int_equal(read_all(&blob), ERR_CORRUPT);
    assert_int_equal(read_range(&blob, 3 * BLOCK_BYTES, 100 * KIB), 0);
}

static void shards_that_are_away_are_not_called_corrupt(void **state)
{
    struct blob blob = write_blob(WIDE, MIB);

    (void)state;
    world.nodes[2].dead = world.nodes[3].dead = true;
    assert_int_equal(read_all(&blob), ERR_UNAVAILABLE);
}

static void read_ahead_crosses_parts_and_spares_the_pool(void **state)
{
    struct blob parts[] = {write_blob(WIDE, 25 * MIB), write_blob(COPIES, 5000), write_blob(NARROW, 5 * MIB)};
    struct blob_range ranges[] = {
        {&parts[0], 77, 25 * MIB - 77}, {&parts[1], 0, 5000}, {&parts[2], 0, 4 * MIB}};
    struct sample_reading reading;

    (void)state;
    sample_open(&reading, &world.session, ranges, COUNT_OF(ranges));
    assert_ok(sample_check(&reading, 24 * MIB, &err));
    assert_int_equal(reading.asked, 3);
    assert_in_range(world.pool_peak, 3 * MIB, 11 * MIB);
    assert_ok(sample_check(&reading, UINT64_MAX, &err));
    blob_reader_free(reading.reader);

    sample_open(&reading, &world.session, ranges, COUNT_OF(ranges));
    for (int piece = 0; piece < 15; piece++) {
        assert_ok(sample_check(&reading, MIB, &err));
        clock_sleep_us(3 * MINUTE_MS * 1000); /* long enough for its calls to expire */
    }
    assert_in_range(pool_bytes_used(world.pool), 0, 4 * MIB);
    blob_reader_free(reading.reader);
}

static void a_layout_from_the_future_is_refused(void **state)
{
    struct blob known = write_blob(NARROW, 1000);
    struct blob blobs[] = {known, known, known, known};

    (void)state;
    blobs[0].layout.codec++;
    blobs[1].layout.checksum++;
    blobs[2].layout.transform++;
    blobs[3].layout.unknown.critical = true;
    for (size_t i = 0; i < COUNT_OF(blobs); i++)
        assert_int_equal(read_all(&blobs[i]), ERR_UNSUPPORTED);
    assert_int_equal(read_range(&known, 999, 2), ERR_INVALID);
}

static void harm(const struct blob *blob, uint32_t shard)
{
    struct world_drive *drive = &world.drives[blob->shards[shard].drive];
    struct world_shard *stored = world_shard(blob, shard);

    switch (sample_below(6)) {
    case 0:
        drive->failure = ERR_IO;
        break;
    case 1:
        drive->failure = ERR_UNAVAILABLE;
        drive->known_offline = sample_below(2);
        break;
    case 2:
        drive->latency_ms = sample_below(2) ? HOUR_MS : (int64_t)sample_below(600);
        break;
    case 3:
        blob->shards[shard].drive = 0;
        break;
    case 4:
        memset(stored->data, 0, stored->size);
        break;
    default:
        for (int flips = 0; flips < 10; flips++)
            stored->data[sample_below(stored->size)] ^= 4;
    }
}

/* The smallest pools leave room for the reserve alone. */
static void random_ranges_survive_random_harm_in_any_pool(void **state)
{
    const struct profile profiles[] = {COPIES, {2, 2}, NARROW, {5, 4}, WIDE};
    const size_t pools[] = {1200 * KIB, 3 * MIB, 9 * MIB, 128 * MIB};

    (void)state;
    for (int round = 0; round < 60; round++) {
        struct profile profile = profiles[sample_below(COUNT_OF(profiles))];
        uint64_t size = 1 + sample_below(sample_below(2) ? 12 * MIB : MIB);
        uint32_t first = (uint32_t)sample_below(profile.k + profile.m);
        uint32_t harmed = 0;

        world_set_pool(128 * MIB);

        struct blob blob = write_blob(profile, size);

        for (; mask_count(harmed) < profile.m; first = (uint32_t)sample_below(profile.k + profile.m))
            harmed |= mask_bit(first);
        for (; harmed != 0; harmed &= harmed - 1)
            harm(&blob, mask_first(harmed));
        for (size_t p = 0; p < COUNT_OF(pools); p++) {
            uint64_t offset = sample_below(size);

            world_set_pool(pools[p]);
            assert_ok(read_range(&blob, offset, 1 + sample_below(size - offset)));
            assert_int_equal(pool_bytes_used(world.pool), 0);
        }
        world_heal();
        blob_delete(&world.session, &blob);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, world_setup, world_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_loss_reads_back_around_every_border),
        TEST(a_healthy_read_touches_only_its_blocks),
        TEST(a_read_around_a_dead_node_fetches_no_more),
        TEST(the_local_copy_comes_first),
        TEST(a_frozen_node_is_hedged_around),
        TEST(slow_shards_are_waited_for_when_needed),
        TEST(rot_in_every_shard_is_survived_block_by_block),
        TEST(shards_that_are_away_are_not_called_corrupt),
        TEST(read_ahead_crosses_parts_and_spares_the_pool),
        TEST(a_layout_from_the_future_is_refused),
        TEST(random_ranges_survive_random_harm_in_any_pool),
    };

    sample_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
