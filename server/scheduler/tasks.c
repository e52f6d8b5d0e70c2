/* tasks.c - the threads that mend. A rebuild overlaps nothing, so speed comes from running several. While any
 * node has clients they rest so much that together they work like one. */
#include <stdlib.h>

#include "server/repair/task.h"

#define HANDS_MIN 2
#define HANDS_MAX 8
/* A rebuild holds one stripe: this leaves most of the pool to the clients. */
#define POOL_BYTES_PER_HAND (48 * MIB)
#define CLIENTS_RECENT_MS (2 * SECOND_MS)
#define REST_MS_MAX (30 * SECOND_MS)
#define REST_SLICE_MS 250

struct crew {
    struct repair_state *repair;
    struct workers *workers;
    size_t hands;
    struct pace pace;

    struct mutex lock;
    struct condition freed;
    size_t busy;
};

struct task {
    struct shift *shift;
    bool urgent;
    void (*run)(void *argument);
    void *argument;
};

size_t crew_hands(struct repair_state *repair)
{
    size_t affordable = pool_bytes_max(cluster_pool(repair->cluster)) / POOL_BYTES_PER_HAND;

    return MAX(MIN(affordable, HANDS_MAX), HANDS_MIN);
}

struct crew *crew_new(struct repair_state *repair)
{
    struct crew *crew = NEW(struct crew);

    crew->repair = repair;
    crew->hands = crew_hands(repair);
    crew->workers = workers_new("mend", crew->hands, 2 * crew->hands);
    return crew;
}

void crew_free(struct crew *crew)
{
    if (!crew)
        return;
    workers_free(crew->workers);
    free(crew);
}

static bool has_clients(struct repair_state *repair)
{
    LOCK_SCOPE(&repair->lock);
    int64_t seen_ms = MAX(repair->clients_seen_ms, repair->peers_clients_seen_ms);

    return seen_ms != 0 && clock_monotonic_ms() < seen_ms + CLIENTS_RECENT_MS;
}

static void rest(struct crew *crew, int64_t worked_us)
{
    int64_t left_ms = MIN(worked_us * (int64_t)(crew->hands - 1) / 1000, REST_MS_MAX);

    while (left_ms > 0 && has_clients(crew->repair) &&
           repair_pause(crew->repair, MIN(left_ms, REST_SLICE_MS)))
        left_ms -= REST_SLICE_MS;
}

static void run_task(void *argument)
{
    struct task task = *(struct task *)argument;
    struct crew *crew = task.shift->crew;
    int64_t started_us = clock_monotonic_us();

    free(argument);
    task.run(task.argument);
    if (!task.urgent)
        rest(crew, clock_monotonic_us() - started_us);

    LOCK_SCOPE(&crew->lock);
    crew->busy--;
    task.shift->running--;
    condition_broadcast(&crew->freed);
}

static void take_hand(struct shift *shift)
{
    struct crew *crew = shift->crew;
    LOCK_SCOPE(&crew->lock);

    while (crew->busy == crew->hands)
        condition_wait(&crew->freed, &crew->lock);
    crew->busy++;
    shift->running++;
}

bool shift_start(struct shift *shift, uint64_t bytes, bool urgent, void (*run)(void *argument),
                 void *argument)
{
    struct crew *crew = shift->crew;
    struct error no_thread;

    if (!repair_pace(crew->repair, &crew->pace, bytes, crew->repair->options.repair_rate))
        return false;

    struct task *task = NEW(struct task);
    *task = (struct task){shift, urgent, run, argument};
    take_hand(shift);
    if (workers_submit(crew->workers, run_task, task, &no_thread) < 0)
        run_task(task);
    return true;
}

void shift_charge(struct shift *shift, uint64_t bytes)
{
    struct crew *crew = shift->crew;

    if (bytes > 0)
        repair_pace(crew->repair, &crew->pace, bytes, crew->repair->options.repair_rate);
}

void shift_wait(struct shift *shift)
{
    LOCK_SCOPE(&shift->crew->lock);

    while (shift->running > 0)
        condition_wait(&shift->crew->freed, &shift->crew->lock);
}
