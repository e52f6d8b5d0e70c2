#include "server/drive/speed.h"
#include "tarn/base/memory.h"
#include "tests/unit/unit.h"

static const struct drive_latencies hard_disks = {{[GAUGE_SMALL_READ] = 20000}};

static void run_windows(struct speed *speed, unsigned count, int64_t mean_us,
                        const struct drive_latencies *peers)
{
    struct stopwatch stopwatches[DRIVE_GAUGES] = {0};

    for (unsigned i = 0; i < count; i++) {
        stopwatches[GAUGE_SMALL_READ].calls = 3;
        stopwatches[GAUGE_SMALL_READ].total_us = 3 * mean_us;
        speed_judge(speed, stopwatches, peers);
    }
}

static void test_only_latency_that_stays_above_twice_the_peers_is_slow(void **state)
{
    struct speed speed = {0};

    (void)state;
    run_windows(&speed, 100, 39000, &hard_disks);
    for (int burst = 0; burst < 10; burst++) {
        run_windows(&speed, 7, 900000, &hard_disks);
        run_windows(&speed, 1, 20000, &hard_disks);
    }
    assert_false(speed.slow);
    run_windows(&speed, 8, 41000, &hard_disks);
    assert_true(speed.slow);
}

static void test_a_fast_drive_or_one_without_peers_is_never_slow(void **state)
{
    struct speed speed = {0};

    (void)state;
    run_windows(&speed, 100, 10000, &(struct drive_latencies){{[GAUGE_SMALL_READ] = 50}});
    run_windows(&speed, 100, 900000, NULL);
    assert_false(speed.slow);
    assert_false(speed_is_overdue(&speed, 9000));
}

static void test_it_recovers_after_good_probes_in_a_row(void **state)
{
    struct speed speed = {0};

    (void)state;
    run_windows(&speed, 8, 900000, &hard_disks);
    for (int i = 0; i < 20; i++)
        speed_take_probe(&speed,
                         i % 4 < 3 ? &hard_disks : &(struct drive_latencies){{[GAUGE_SYNC] = 900000}});
    assert_true(speed.slow);
    for (int i = 0; i < 4; i++)
        speed_take_probe(&speed, &hard_disks);
    assert_false(speed.slow);
}

static unsigned probes_to_recover(struct speed *speed)
{
    unsigned probes = 0;

    run_windows(speed, 8, 900000, &hard_disks);
    for (; speed->slow; probes++)
        speed_take_probe(speed, &hard_disks);
    return probes;
}

static void test_each_relapse_doubles_the_time_out_until_it_has_stayed_sound(void **state)
{
    struct speed speed = {0};

    (void)state;
    for (unsigned relapse = 0; relapse < 10; relapse++)
        assert_int_equal(probes_to_recover(&speed), MIN(4U << relapse, 512));
    run_windows(&speed, 1200, 20000, &hard_disks);
    assert_int_equal(probes_to_recover(&speed), 4);
}

static void test_silence_is_no_hang_while_a_backlog_or_the_peers_explain_it(void **state)
{
    struct backlog none = {INT64_MIN / 2};
    struct backlog endless = {INT64_MAX};
    struct speed speed = {0};

    (void)state;
    run_windows(&speed, 1, 20000, &hard_disks);
    assert_false(speed_suggests_hang(&speed, 1100, &none));
    assert_true(speed_suggests_hang(&speed, 1200, &none));
    assert_false(speed_suggests_hang(&speed, 1900, &endless));
    assert_true(speed_suggests_hang(&speed, 2000, &endless));
    run_windows(&speed, 1, 20000, &(struct drive_latencies){{[GAUGE_SYNC] = 800000}});
    assert_false(speed_suggests_hang(&speed, 3000, &none));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_latency_that_stays_above_twice_the_peers_is_slow),
        cmocka_unit_test(test_a_fast_drive_or_one_without_peers_is_never_slow),
        cmocka_unit_test(test_it_recovers_after_good_probes_in_a_row),
        cmocka_unit_test(test_each_relapse_doubles_the_time_out_until_it_has_stayed_sound),
        cmocka_unit_test(test_silence_is_no_hang_while_a_backlog_or_the_peers_explain_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
