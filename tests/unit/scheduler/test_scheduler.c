/* How jobs share the scheduler. Rests are counted instead of slept, so nothing here depends on speed. */
#include "tests/unit/object/lake.h"

#include "server/repair/repair.h"
#include "server/scheduler/state.h"
#include "server/scrub/progress.h"
#include "tarn/store.h"

#define KEY SLICE("key")
#define WORK_MS 20
#define SLOTS 4

static struct scheduler *scheduler;
static _Atomic int64_t rested_ms;

__typeof__(scheduler_pause) __wrap_scheduler_pause, __real_scheduler_pause;

bool __wrap_scheduler_pause(struct scheduler *paused, int64_t duration_ms)
{
    rested_ms += duration_ms;
    return __real_scheduler_pause(paused, 0);
}

static int begin(void **state)
{
    lake_begin_alone(state);
    scheduler = scheduler_new(lake.cluster, NULL, lake.objects);
    return 0;
}

static int end(void **state)
{
    scheduler_stop(scheduler);
    scheduler_free(scheduler);
    return lake_end_alone(state);
}

#define AWAIT(condition)                                                                             \
    for (int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS; !(condition); clock_sleep_us(2000)) \
    assert_true(clock_monotonic_ms() < deadline_ms)

/* ---- Yielding ---- */

static void work(void *unused)
{
    (void)unused;
    clock_sleep_us(WORK_MS * 1000);
}

static int64_t rest_after(struct task_group *tasks, enum task_manner manner)
{
    rested_ms = 0;
    assert_true(task_group_start(tasks, manner, work, NULL));
    task_group_wait(tasks);
    return rested_ms;
}

/* Returns what it was. */
static int64_t set_sighting(int64_t *seen_ms, int64_t at_ms)
{
    LOCK_SCOPE(&scheduler->lock);
    int64_t before_ms = *seen_ms;

    *seen_ms = at_ms;
    return before_ms;
}

static void reads_and_writes_count_as_clients(void **state)
{
    (void)state;
    assert_ok(scheduler_start(scheduler, &err));
    lake_put(KEY, SLICE("bytes"));
    AWAIT(set_sighting(&scheduler->own_clients_ms, 0) != 0);
    lake_expect(KEY, NULL, SLICE("bytes"));
    AWAIT(set_sighting(&scheduler->own_clients_ms, 0) != 0);
}

static void a_task_rests_only_while_some_node_has_clients_and_the_work_can_wait(void **state)
{
    struct task_group tasks = {.slots = scheduler_reserve(scheduler, SLOTS)};
    int64_t until_the_test_ends = clock_monotonic_ms() + DAY_MS;

    (void)state;
    assert_ok(scheduler_start(scheduler, &err));
    assert_int_equal(rest_after(&tasks, TASK_YIELDING), 0);

    set_sighting(&scheduler->own_clients_ms, until_the_test_ends);
    assert_true(rest_after(&tasks, TASK_YIELDING) >= (int64_t)WORK_MS * (SLOTS - 1));
    assert_int_equal(rest_after(&tasks, TASK_STEADY), 0);

    set_sighting(&scheduler->own_clients_ms, clock_monotonic_ms() - MINUTE_MS);
    assert_int_equal(rest_after(&tasks, TASK_YIELDING), 0);
    set_sighting(&scheduler->peer_clients_ms, until_the_test_ends);
    assert_true(rest_after(&tasks, TASK_YIELDING) >= (int64_t)WORK_MS * (SLOTS - 1));
}

/* ---- Sharing ---- */

static atomic_int hanging, finished, refused;

struct test_job {
    struct task_slots *slots;
    void (*task)(void *);
};

static void hang_until_the_stop(void *unused)
{
    (void)unused;
    hanging++;
    __real_scheduler_pause(scheduler, DAY_MS);
    hanging--;
}

static void finish(void *unused)
{
    (void)unused;
    finished++;
}

static int64_t start_more_tasks_than_slots(void *argument)
{
    struct test_job *job = argument;
    struct task_group tasks = {.slots = job->slots};

    for (int i = 0; i < 3 * SLOTS; i++)
        refused += !task_group_start(&tasks, TASK_STEADY, job->task, NULL);
    task_group_wait(&tasks);
    return 1;
}

static void add_job(void (*task)(void *))
{
    static const struct job_type type = {.name = "test", .step = start_more_tasks_than_slots};
    struct test_job *job = NEW(struct test_job);

    *job = (struct test_job){scheduler_reserve(scheduler, SLOTS), task};
    scheduler_add(scheduler, &type, job);
}

static void jobs_whose_tasks_hang_hold_up_neither_another_job_nor_the_stop(void **state)
{
    (void)state;
    add_job(hang_until_the_stop);
    add_job(hang_until_the_stop);
    add_job(finish);
    assert_ok(scheduler_start(scheduler, &err));
    AWAIT(hanging >= 2 * SLOTS);
    finished = 0;
    AWAIT(finished > 30 * SLOTS);
    assert_int_equal(hanging, 2 * SLOTS);

    scheduler_stop(scheduler);
    assert_int_equal(hanging, 0);
    assert_true(refused > 0);
    scheduler_free(scheduler);
    scheduler = scheduler_new(lake.cluster, NULL, lake.objects);
}

/* ---- Saved state. The bytes are a stored format, and must never change ---- */

static void encode_again(void *schema, const void *value)
{
    job_state_save(lake.cluster, *(const struct schema **)schema, value);
    finished++;
}

static void expect_notes(const struct schema *schema, struct slice expected)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(lake.cluster, stores);

    for (size_t i = 0; i < count; i++) {
        SCOPED(buffer) note = {0};

        assert_ok(store_get_note(stores[i], NOTES_JOBS, slice_of(expected.data, 4), &note, &err));
        assert_true(slice_equal(buffer_slice(&note), expected));
    }
    assert_true(count > 0 && slice_starts_with(expected, slice_from(schema->format)));
}

static void expect_saved_as(const struct schema *schema, const void *value, struct slice expected)
{
    job_state_save(lake.cluster, schema, value);
    expect_notes(schema, expected);
    finished = 0;
    job_state_load(lake.cluster, schema, encode_again, (void *)&schema);
    assert_true(finished > 0);
    expect_notes(schema, expected);
}

static void a_scrubs_progress_keeps_its_bytes(void **state)
{
    struct drive_progress drives[] = {{.at = {.drive = 4, .segment = 5, .offset = 4096}},
                                      {.at.drive = 6, .done = true}};
    struct scrub_progress progress = {.sequence = 9,
                                      .began_ms = 1000,
                                      .ended_ms = 2000,
                                      .running = true,
                                      .ticket = 300,
                                      .drives = {.items = drives, .count = 2},
                                      .records_position = SLICE("here"),
                                      .counts = {0, 100, 200, 300, 400, 500}};

    (void)state;
    expect_saved_as(
        &scrub_progress_schema, &progress,
        SLICE("\x54\x53\x43\x52\x01\x04\x09\x08\xe8\x07\x0c\xd0\x0f\x10\x01\x14\xac\x02\x19\x05\x04\x05"
              "\x80\x20\x00\x19\x04\x06\x00\x00\x01\x1d\x04\x68\x65\x72\x65\x20\x00\x25\x0a\x00\x64\xc8"
              "\x01\xac\x02\x90\x03\xf4\x03\xdb\x6a\xf1\xd4"));
    expect_saved_as(
        &scrub_progress_schema, &(struct scrub_progress){.sequence = 1},
        SLICE("\x54\x53\x43\x52\x01\x04\x01\x08\x00\x0c\x00\x10\x00\x14\x00\x20\x00\x25\x06\x00\x00\x00"
              "\x00\x00\x00\x83\x65\x01\xcf"));
}

static void the_list_of_lost_members_keeps_its_bytes(void **state)
{
    struct lost_members lost = {.ids = {.items = (uint32_t[]){4, 300}, .count = 2}};

    (void)state;
    expect_saved_as(&lost_members_schema, &lost,
                    SLICE("\x54\x4c\x4f\x53\x01\x04\x04\x04\xac\x02\x0b\x26\x9b\x67"));
}

#define SCHEDULER_TEST(function) cmocka_unit_test_setup_teardown(function, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCHEDULER_TEST(a_task_rests_only_while_some_node_has_clients_and_the_work_can_wait),
        SCHEDULER_TEST(reads_and_writes_count_as_clients),
        SCHEDULER_TEST(jobs_whose_tasks_hang_hold_up_neither_another_job_nor_the_stop),
        SCHEDULER_TEST(a_scrubs_progress_keeps_its_bytes),
        SCHEDULER_TEST(the_list_of_lost_members_keeps_its_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
