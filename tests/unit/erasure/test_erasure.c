/* test_erasure.c - geometry, block checksums and the code. TARN_TEST_SEED repeats a run. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/bytes.h"
#include "tarn/base/memory.h"
#include "tarn/base/random.h"
#include "tarn/erasure.h"
#include "tests/unit/unit.h"

static unsigned seed;

static void fill(uint8_t *out, size_t size)
{
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)rand_r(&seed);
}

/* Every set of up to m lost shards is computed again from the first k that are left. */
static void check_every_loss(uint32_t k, uint32_t m, size_t size)
{
    uint32_t count = k + m;
    uint8_t *whole = NEW_ARRAY(uint8_t, count * size);
    uint8_t *rebuilt = NEW_ARRAY(uint8_t, count * size);
    uint8_t *shards[ERASURE_SHARDS_MAX];
    struct coder coder;

    fill(whole, k * size);
    for (uint32_t i = 0; i < count; i++)
        shards[i] = whole + i * size;
    coder_init(&coder, k, m, mask_range(0, k), mask_range(k, count));
    coder_run(&coder, shards, size);

    for (uint32_t lost = 1; lost < mask_bit(count); lost++) {
        uint32_t sources = 0;

        if (mask_count(lost) > m)
            continue;
        for (uint32_t i = 0; i < count; i++) {
            shards[i] = (lost & mask_bit(i) ? rebuilt : whole) + i * size;
            if (lost & mask_bit(i))
                memset(shards[i], 0xee, size);
            else if (mask_count(sources) < k)
                sources |= mask_bit(i);
        }
        coder_init(&coder, k, m, sources, lost);
        coder_run(&coder, shards, size);
        for (uint32_t rest = lost; rest != 0; rest &= rest - 1)
            assert_true(memcmp(shards[mask_first(rest)], whole + mask_first(rest) * size, size) == 0);
    }
    free(whole);
    free(rebuilt);
}

static void every_loss_decodes(void **state)
{
    static const uint32_t profiles[][2] = {{1, 2}, {2, 1}, {2, 2}, {4, 2}, {5, 4}, {8, 4}, {12, 4}, {3, 7}};
    /* ISA-L changes its method at the widths of its vectors. */
    static const size_t sizes[] = {1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 1000};

    (void)state;
    for (size_t p = 0; p < COUNT_OF(profiles); p++)
        for (size_t s = 0; s < COUNT_OF(sizes); s++)
            check_every_loss(profiles[p][0], profiles[p][1], sizes[s]);
    check_every_loss(8, 4, BLOCK_BYTES - 1);
    check_every_loss(8, 4, BLOCK_BYTES);
}

static void the_widest_profile_decodes(void **state)
{
    uint8_t units[ERASURE_SHARDS_MAX][100];
    uint8_t data[16][100];
    uint8_t *shards[ERASURE_SHARDS_MAX];
    struct coder coder;

    (void)state;
    for (size_t i = 0; i < ERASURE_SHARDS_MAX; i++) {
        shards[i] = units[i];
        fill(units[i], sizeof units[i]);
    }
    memcpy(data, units, sizeof data);
    coder_init(&coder, 16, 16, mask_range(0, 16), mask_range(16, 32));
    coder_run(&coder, shards, 100);
    memset(units, 0, sizeof data);
    coder_init(&coder, 16, 16, mask_range(16, 32), mask_range(0, 16));
    coder_run(&coder, shards, 100);
    assert_memory_equal(units, data, sizeof data);
}

/* Stored parity depends on these: in row i and column j stands 1 / (i xor j), modulo 0x11d. */
static void the_matrix_never_changes(void **state)
{
    uint8_t units[4][2] = {{1, 0}, {0, 1}};
    uint8_t *shards[] = {units[0], units[1], units[2], units[3]};
    const uint8_t expected[2][2] = {{0x8e, 0xf4}, {0xf4, 0x8e}};
    struct coder coder;

    (void)state;
    coder_init(&coder, 2, 2, 0x3, 0xc);
    coder_run(&coder, shards, 2);
    assert_memory_equal(units + 2, expected, sizeof expected);
}

static void check_stripes_tile(uint32_t k, uint64_t size)
{
    struct geometry geometry = {.k = k, .m = 2, .unit_bytes = UNIT_BYTES_MAX, .size = size};
    uint64_t offset = 0;
    uint64_t shard_offset = 0;
    uint64_t blocks = 0;

    assert_true(geometry_is_sound(&geometry));
    for (uint64_t number = 0; number < geometry_stripe_count(&geometry); number++) {
        struct stripe stripe = geometry_stripe(&geometry, number);

        assert_int_equal(stripe.offset, offset);
        assert_int_equal(stripe.shard_offset, shard_offset);
        assert_int_equal(stripe.first_block, blocks);
        assert_int_equal(geometry_stripe_at(&geometry, offset), number);
        assert_int_equal(geometry_stripe_at(&geometry, offset + stripe.size - 1), number);
        assert_in_range(k * stripe.unit_bytes - stripe.size, 0, k - 1);
        offset += stripe.size;
        blocks += stripe_block_count(&stripe);
        shard_offset += stripe.unit_bytes + stripe_block_count(&stripe) * BLOCK_CHECKSUM_BYTES;
    }
    assert_int_equal(offset, size);
    assert_int_equal(geometry_shard_bytes(&geometry), shard_offset);
}

static void stripes_tile_the_blob(void **state)
{
    (void)state;
    for (uint32_t k = 1; k <= 12; k++) {
        const uint64_t borders[] = {2, BLOCK_BYTES, k * BLOCK_BYTES, MIB, k * MIB, 3 * k * MIB, 5 * GIB};

        for (size_t i = 0; i < COUNT_OF(borders); i++)
            for (uint64_t size = borders[i] - 1; size <= borders[i] + 1; size++)
                check_stripes_tile(k, size);
    }
}

static void unsound_geometry_is_refused(void **state)
{
    const struct geometry unsound[] = {
        {0, 2, MIB, 1, 0, false}, {30, 3, MIB, 1, 0, false},         {2, UINT32_MAX, MIB, 1, 0, false},
        {4, 2, 0, 1, 0, false},   {4, 2, 40000, 1, 0, false},        {4, 2, 2 * MIB, 1, 0, false},
        {4, 2, MIB, 0, 0, false}, {4, 2, MIB, UINT64_MAX, 0, false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(unsound); i++)
        assert_false(geometry_is_sound(&unsound[i]));
}

static void damaged_and_misdirected_blocks_fail(void **state)
{
    static uint8_t frame[FRAME_BYTES];
    struct geometry geometry = {.k = 4, .m = 2, .unit_bytes = MIB, .size = 8 * MIB, .salt = seed};
    struct geometry other_blob = geometry;
    struct stripe first = geometry_stripe(&geometry, 0);
    struct stripe second = geometry_stripe(&geometry, 1);

    (void)state;
    other_blob.salt++;
    assert_false(frame_is_intact(&geometry, &first, 1, 3, frame));
    fill(frame, BLOCK_BYTES);
    frame_seal(&geometry, &first, 1, 3, frame);
    assert_true(frame_is_intact(&geometry, &first, 1, 3, frame));
    assert_false(frame_is_intact(&geometry, &first, 2, 3, frame));
    assert_false(frame_is_intact(&geometry, &first, 1, 4, frame));
    assert_false(frame_is_intact(&geometry, &second, 1, 3, frame));
    assert_false(frame_is_intact(&other_blob, &first, 1, 3, frame));
    for (size_t at = 0; at < FRAME_BYTES; at += at < BLOCK_BYTES - 100 ? 97 : 1) {
        frame[at] ^= 0x10;
        assert_false(frame_is_intact(&geometry, &first, 1, 3, frame));
        frame[at] ^= 0x10;
    }
}

static void the_checksum_never_changes(void **state)
{
    struct geometry geometry = {
        .k = 2, .m = 1, .unit_bytes = MIB, .size = 2 * MIB + 6, .salt = 0x0123456789ab};
    struct stripe stripe = geometry_stripe(&geometry, 1);
    uint8_t frame[7] = "abc";

    (void)state;
    frame_seal(&geometry, &stripe, 2, 0, frame);
    assert_int_equal(load_le32(frame + 3), 0xa2f3390e);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_loss_decodes),          cmocka_unit_test(the_widest_profile_decodes),
        cmocka_unit_test(the_matrix_never_changes),    cmocka_unit_test(stripes_tile_the_blob),
        cmocka_unit_test(unsound_geometry_is_refused), cmocka_unit_test(damaged_and_misdirected_blocks_fail),
        cmocka_unit_test(the_checksum_never_changes),
    };
    const char *given = getenv("TARN_TEST_SEED");

    seed = given ? (unsigned)strtoul(given, NULL, 10) : (unsigned)random_u64();
    printf("TARN_TEST_SEED=%u\n", seed);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
