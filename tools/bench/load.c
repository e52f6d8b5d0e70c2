/* load.c - the clients of one step: a thread each, which sends its next request when the last is answered.
 */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "tarn/base/clock.h"
#include "tarn/base/text.h"
#include "tools/bench/run.h"

#define PROGRESS_EVERY_MS 250
#define PAUSE_STEP_MS 10

struct load {
    struct run *run;
    const struct step *step;
    struct limits limits;
    struct outcome *outcome;
    int64_t start_us;
    atomic_uint_fast64_t turns;
    atomic_bool failed;

    struct mutex lock;
    struct condition changed;
    size_t working;
    struct error failure;
};

static int64_t elapsed_ms(const struct load *load)
{
    return (clock_monotonic_us() - load->start_us) / 1000;
}

static bool is_abandoned(const struct load *load)
{
    return load->failed || (*load->run->interrupted && !load->limits.ignores_interrupt);
}

bool load_is_ending(const struct load *load)
{
    return is_abandoned(load) || (load->limits.duration_ms && elapsed_ms(load) >= load->limits.duration_ms);
}

void load_pause(const struct load *load, int64_t duration_ms)
{
    for (; duration_ms > 0 && !load_is_ending(load); duration_ms -= PAUSE_STEP_MS)
        clock_sleep_us(MIN(duration_ms, PAUSE_STEP_MS) * 1000);
}

static void sign_off(struct load *load, const struct error *failure)
{
    LOCK_SCOPE(&load->lock);

    if (failure && !load->failed) {
        load->failure = *failure;
        load->failed = true;
    }
    if (--load->working == 0)
        condition_signal(&load->changed);
}

/* Each client takes a turn even if it starts late, so that no role goes unmeasured. */
static void work(void *argument)
{
    struct worker *worker = argument;
    struct load *load = worker->load;
    struct error err;
    int result = 0;

    do {
        uint64_t turn = load->turns++;

        if (is_abandoned(load) || (load->limits.turns && turn >= load->limits.turns))
            break;
        result = worker->role->operate(worker, turn, &err);
    } while (result == 0 && !load_is_ending(load));
    sign_off(load, result < 0 ? &err : NULL);
}

static void show_progress(const struct load *load, bool is_last)
{
    const struct bench_listener *listener = &load->run->listener;
    double seconds = (double)(elapsed_ms(load) + 1) / 1000;
    uint64_t requests = 0, bytes = 0;
    char line[160];

    for (size_t i = 0; i < STEP_ROLES_MAX; i++) {
        requests += load->outcome->tallies[i].requests;
        bytes += load->outcome->tallies[i].bytes;
    }
    (void)snprintf(line, sizeof line, "%s: %.1f s, %" PRIu64 " requests, %s, %.1f MB/s", load->step->name,
                   seconds, requests, text_size(bytes).text, (double)bytes / 1e6 / seconds);
    listener->progress(listener->context, line, is_last);
}

static bool wait_for_workers(struct load *load, int64_t deadline_ms)
{
    LOCK_SCOPE(&load->lock);

    while (load->working > 0 && condition_wait_until(&load->changed, &load->lock, deadline_ms)) {
    }
    return load->working == 0;
}

static void share_out(const struct step *step, size_t count, size_t *clients)
{
    clients[0] = count;
    for (size_t i = 1; i < step_role_count(step); i++) {
        clients[i] = MAX((count * step->roles[i].percent + 50) / 100, 1);
        clients[0] -= clients[i];
    }
}

static void start_workers(struct load *load, struct worker *worker)
{
    for (size_t role = 0; role < STEP_ROLES_MAX; role++) {
        for (size_t i = 0; i < load->outcome->clients[role]; i++, worker++) {
            struct error err;

            *worker = (struct worker){.run = load->run,
                                      .load = load,
                                      .role = &load->step->roles[role],
                                      .tally = &load->outcome->tallies[role]};
            if (thread_start("bench", work, worker, &worker->thread, &err) < 0)
                sign_off(load, &err);
        }
    }
}

int load_run(struct run *run, const struct step *step, struct limits limits, struct outcome *outcome,
             struct error *err)
{
    SCOPED(arena) arena = {0};
    size_t count = run->settings.clients;
    struct worker *workers = ARENA_ARRAY(&arena, struct worker, count);
    struct load load = {run, step, limits, outcome, clock_monotonic_us(), .working = count};
    clock_t cpu_start = clock();

    share_out(step, count, outcome->clients);
    start_workers(&load, workers);
    while (!wait_for_workers(&load, clock_monotonic_ms() + PROGRESS_EVERY_MS))
        show_progress(&load, false);
    outcome->seconds = (double)(clock_monotonic_us() - load.start_us) / 1e6;
    outcome->cpu_seconds = (double)(clock() - cpu_start) / CLOCKS_PER_SEC;
    show_progress(&load, true);
    for (size_t i = 0; i < count; i++)
        thread_join(workers[i].thread);
    if (load.failed) {
        *err = load.failure;
        return err->code;
    }
    for (size_t i = 0; i < count && !is_abandoned(&load); i++)
        if (check_last_write(&workers[i], err) < 0)
            return err->code;
    return is_abandoned(&load) ? error_set(err, ERR_CANCELLED, "interrupted") : 0;
}

int load_run_untimed(struct run *run, const char *name, operation *operate, struct limits limits,
                     struct error *err)
{
    const struct step step = {name, {{name, operate, 100, false}}};

    if (limits.turns == 0)
        return 0;
    return load_run(run, &step, limits, ARENA_NEW(&run->arena, struct outcome), err);
}
