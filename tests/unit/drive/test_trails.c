/* What is read ahead of readers of neighbouring objects, and of random ones. */
#include "tests/unit/unit.h"

#include "server/drive/trails.h"
#include "tarn/base/memory.h"

#define OBJECT_BYTES 323000ULL
#define SHARD_BYTES (100 * OBJECT_BYTES)
#define WINDOW_BYTES (8 * MIB)

struct drive_model {
    struct trails trails;
    uint64_t ahead_end[4]; /* by segment */
    uint64_t ahead_bytes;
    unsigned seeks;
};

static void read_object(struct drive_model *drive, uint64_t segment, uint64_t number)
{
    struct trail_step step = {segment, number * OBJECT_BYTES, (number + 1) * OBJECT_BYTES, SHARD_BYTES, true};
    uint64_t *ahead_end = &drive->ahead_end[segment % COUNT_OF(drive->ahead_end)];
    uint64_t from = 0, size = trails_follow(&drive->trails, &step, WINDOW_BYTES, &from);

    drive->seeks += step.end > *ahead_end;
    drive->seeks += size > 0;
    if (size == 0)
        return;
    assert_true(from >= *ahead_end && from + size <= SHARD_BYTES && size <= WINDOW_BYTES);
    *ahead_end = from + size;
    drive->ahead_bytes += size;
}

static void readers_in_a_row_need_few_seeks(void **state)
{
    struct drive_model drive = {0};

    (void)state;
    for (uint64_t number = 0; number < 100; number++)
        for (uint64_t segment = 1; segment <= 3; segment++)
            read_object(&drive, segment, number);
    assert_in_range(drive.seeks, 3, 3 * 14);
}

static void disorder_and_later_gaps_do_not_break_a_trail(void **state)
{
    struct drive_model drive = {0};

    (void)state;
    for (uint64_t number = 0; number < 100; number++)
        if (number < 8 || number % 5 != 0)
            read_object(&drive, 1, number ^ (number < 96 ? 3 : 0));
    assert_in_range(drive.seeks, 1, 16);
}

static void scattered_and_repeated_reads_have_nothing_read_ahead(void **state)
{
    struct drive_model drive = {0};

    (void)state;
    for (uint64_t i = 0; i < 100000; i++) {
        read_object(&drive, 2 + i * 7919 % 1009, i * 37 % 100);
        read_object(&drive, 1, 50 + i % 3);
    }
    assert_int_equal(drive.ahead_bytes, 0);
}

static void the_pieces_of_one_request_make_no_trail(void **state)
{
    struct trails trails = {0};
    uint64_t from = 0;

    (void)state;
    for (uint64_t at = 0; at < 8 * MIB; at += MIB) {
        struct trail_step step = {1, at, at + MIB, SHARD_BYTES, at == 7 * MIB};

        assert_int_equal(trails_follow(&trails, &step, WINDOW_BYTES, &from), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readers_in_a_row_need_few_seeks),
        cmocka_unit_test(disorder_and_later_gaps_do_not_break_a_trail),
        cmocka_unit_test(scattered_and_repeated_reads_have_nothing_read_ahead),
        cmocka_unit_test(the_pieces_of_one_request_make_no_trail),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
