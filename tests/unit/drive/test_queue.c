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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_full_lane_refuses_and_a_withdrawn_job_never_runs)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
