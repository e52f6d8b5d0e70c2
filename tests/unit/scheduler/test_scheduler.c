/* How repair yields to clients. Its pauses are counted instead of slept, so nothing here depends on speed. */
#include "tests/unit/object/lake.h"

#include "server/repair/task.h"

#define KEY SLICE("key")
#define WORK_MS 20

static struct repair_state repair;
static _Atomic int64_t rested_ms;

__typeof__(repair_pause) __wrap_repair_pause;

bool __wrap_repair_pause(struct repair_state *paused, int64_t duration_ms)
{
    (void)paused;
    rested_ms += duration_ms;
    return true;
}

static void work(void *unused)
{
    (void)unused;
    clock_sleep_us(WORK_MS * 1000);
}

static int64_t rest_after_a_task(bool urgent)
{
    struct shift shift = {.crew = crew_new(&repair)};

    rested_ms = 0;
    assert_true(shift_start(&shift, 0, urgent, work, NULL));
    shift_wait(&shift);
    crew_free(shift.crew);
    return rested_ms;
}

static int64_t until_the_test_ends(void)
{
    return clock_monotonic_ms() + DAY_MS;
}

static void a_hand_rests_only_while_some_node_has_clients_and_the_work_can_wait(void **state)
{
    (void)state;
    repair = (struct repair_state){.cluster = lake.cluster};
    assert_int_equal(rest_after_a_task(false), 0);

    int64_t hands = (int64_t)crew_hands(&repair);
    assert_true(hands > 2);
    repair.clients_seen_ms = until_the_test_ends();
    assert_true(rest_after_a_task(false) >= WORK_MS * (hands - 1));
    assert_int_equal(rest_after_a_task(true), 0);

    repair.clients_seen_ms = clock_monotonic_ms() - MINUTE_MS;
    assert_int_equal(rest_after_a_task(false), 0);
    repair.peers_clients_seen_ms = until_the_test_ends();
    assert_true(rest_after_a_task(false) >= WORK_MS * (hands - 1));
}

static bool take_sighting(void)
{
    LOCK_SCOPE(&repair.lock);
    bool seen = repair.clients_seen_ms != 0;

    repair.clients_seen_ms = 0;
    return seen;
}

static void await_sighting(void)
{
    for (int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS; !take_sighting(); clock_sleep_us(5000))
        assert_true(clock_monotonic_ms() < deadline_ms);
}

static void reads_and_writes_count_as_clients(void **state)
{
    struct watcher *watcher = NULL;

    (void)state;
    repair = (struct repair_state){.cluster = lake.cluster, .objects = lake.objects};
    assert_ok(watcher_start(&repair, &watcher, &err));
    lake_put(KEY, SLICE("bytes"));
    await_sighting();
    lake_expect(KEY, NULL, SLICE("bytes"));
    await_sighting();
    watcher_stop(watcher);
    repair_state_release(&repair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAKE_TEST(a_hand_rests_only_while_some_node_has_clients_and_the_work_can_wait),
        LAKE_TEST(reads_and_writes_count_as_clients),
    };

    return cmocka_run_group_tests(tests, lake_open, lake_close);
}
