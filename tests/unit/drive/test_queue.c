/* A drive's queue: its bound, and what becomes of a job whose caller leaves. */

#include "tests/unit/unit.h"

#include "server/drive/queue.h"
#include "tarn/base/clock.h"

static atomic_bool held;
static atomic_int started, released;

static int run_held(struct job *job)
{
    started++;
    while (held) {
        job_note_progress(job);
        clock_sleep_us(1000);
    }
    return 0;
}

static void count_release(struct job *job)
{
    (void)job;
    released++;
}

static void a_full_lane_refuses_and_a_withdrawn_job_never_runs(void **state)
{
    struct queue *queue = NULL;
    struct job *jobs[258];
    struct error err;

    (void)state;
    held = true;
    assert_int_equal(queue_new(&queue, &err), 0);
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = job_new(queue, sizeof(struct job), run_held, count_release);
        assert_int_equal(job_submit(jobs[i], LANE_BACKGROUND, &err), i < 257 ? 0 : ERR_BUSY);
        while (started == 0)
            clock_sleep_us(1000);
    }
    assert_int_equal(queue_status(queue).refusals, 1);
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        assert_int_equal(job_wait(jobs[i], 0, &err), ERR_TIMEOUT);
        job_unref(jobs[i]);
    }
    assert_int_equal(released, 257);
    held = false;
    assert_true(queue_stop(queue));
    assert_int_equal(started, 1);
    assert_int_equal(released, 258);
    queue_free(queue);
}

/* ---- The budget ---- */

#define TURNS 5

static atomic_int in_turn, overlaps;

struct turns_job {
    struct job job;
    bool has_clients;
    size_t bytes[TURNS];
};

static int run_turns(struct job *job)
{
    struct turns_job *turns = (struct turns_job *)job;

    for (size_t i = 0; i < TURNS; i++) {
        if (turns->has_clients)
            queue_note_client(job->queue);
        turns->bytes[i] = job_take_turn(job);
        overlaps += in_turn++ > 0 && turns->bytes[i] != TURN_UNLIMITED;
        clock_sleep_us(2000);
        in_turn--;
    }
    return 0;
}

/* Runs a job in each background lane. Every turn must allow `bytes`. Returns how long they took. */
static int64_t take_turns(struct queue *queue, bool has_clients, size_t bytes)
{
    int64_t started_ms = clock_monotonic_ms();
    struct turns_job *jobs[2];
    struct error err;

    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = job_new(queue, sizeof *jobs[i], run_turns, NULL);
        jobs[i]->has_clients = has_clients;
        assert_int_equal(job_submit(&jobs[i]->job, i ? LANE_BACKGROUND_DATA : LANE_BACKGROUND, &err), 0);
    }
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        assert_int_equal(job_wait(&jobs[i]->job, started_ms + MINUTE_MS, &err), 0);
        for (size_t turn = 0; turn < TURNS; turn++)
            assert_int_equal(jobs[i]->bytes[turn], bytes);
        job_unref(&jobs[i]->job);
    }
    assert_int_equal(overlaps, 0);
    return clock_monotonic_ms() - started_ms;
}

static void background_jobs_take_turns_beside_clients_and_never_starve(void **state)
{
    struct queue *queue = NULL;
    struct error err;

    (void)state;
    assert_int_equal(queue_new(&queue, &err), 0);
    take_turns(queue, false, TURN_UNLIMITED);

    /* Clients hold every thread that they may have. Each turn of 2 ms is followed by a rest of 8. */
    held = true;
    for (int i = 0; i < 20; i++)
        job_detach(job_new(queue, sizeof(struct job), run_held, NULL), LANE_QUICK);
    assert_true(take_turns(queue, true, OWED_TURN_BYTES) >= (2 * TURNS - 1) * (2 + 8) - 2);

    held = false;
    while (queue_is_busy(queue))
        clock_sleep_us(1000);
    take_turns(queue, true, TURN_BYTES);
    assert_true(queue_stop(queue));
    queue_free(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_lane_refuses_and_a_withdrawn_job_never_runs),
        cmocka_unit_test(background_jobs_take_turns_beside_clients_and_never_starve),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
