#include "tests/unit/unit.h"
#include "tools/bench/run.h"

static void percentiles_are_within_a_percent(void **state)
{
    (void)state;
    for (int64_t step_us = 1; step_us <= 1000000; step_us *= 10) {
        struct tally tally = {0};

        assert_true(tally_percentile_ms(&tally, 50) == 0);
        for (int64_t i = 1; i <= 1000; i++)
            tally_add(&tally, i * step_us);
        assert_in_range(tally_percentile_ms(&tally, 50) * 1000, 495 * step_us, 505 * step_us);
        assert_in_range(tally_percentile_ms(&tally, 99) * 1000, 980 * step_us, 1000 * step_us);
    }
}

static size_t warnings_for_a_tail_of(int64_t tail_us)
{
    const struct step step = {"get", {{"get", read_object, 100, true}}};
    struct outcome outcome = {.seconds = 1};
    json_auto_t *report = json_pack("{s:[], s:[]}", "results", "warnings");

    for (int i = 0; i < 100; i++)
        tally_add(&outcome.tallies[0], i < 98 ? 1000 : tail_us);
    report_add_step(report, &step, &outcome);
    return json_array_size(json_object_get(report, "warnings"));
}

static void a_tail_above_ten_times_the_median_is_warned_of(void **state)
{
    (void)state;
    assert_int_equal(warnings_for_a_tail_of(9500), 0);
    assert_int_equal(warnings_for_a_tail_of(10500), 1);
}

static void misplaced_bytes_do_not_match(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(pattern) pattern = {0};
    const size_t size = 3 * MIB;
    uint8_t *bytes = ARENA_ARRAY(&arena, uint8_t, size);

    (void)state;
    pattern_init(&pattern, 7);
    pattern_fill(&pattern, 12345, bytes, size);
    assert_int_equal(pattern_match(&pattern, 12345, slice_of(bytes, size)), size);
    for (uint64_t shift = 1; shift <= GIB; shift *= 2)
        assert_in_range(pattern_match(&pattern, 12345 + shift, slice_of(bytes, size)), 0, 8);
    bytes[size - 1] ^= 1;
    assert_int_equal(pattern_match(&pattern, 12345, slice_of(bytes, size)), size - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(percentiles_are_within_a_percent),
        cmocka_unit_test(a_tail_above_ten_times_the_median_is_warned_of),
        cmocka_unit_test(misplaced_bytes_do_not_match),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
