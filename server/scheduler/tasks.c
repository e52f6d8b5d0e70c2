/* tasks.c - shares the one pool of threads out among the jobs. */
#include <assert.h>
#include <stdlib.h>

#include "server/scheduler/state.h"

#define REST_MS_MAX (30 * SECOND_MS)
#define REST_SLICE_MS 250

struct task_slots {
    struct scheduler *scheduler;
    size_t count;

    struct mutex lock; /* also for the groups that use them */
    struct condition freed;
    size_t busy;
};

struct task {
    struct task_group *group;
    enum task_manner manner;
    void (*run)(void *argument);
    void *argument;
};

struct task_slots *scheduler_reserve(struct scheduler *scheduler, size_t count)
{
    struct task_slots *slots = ARENA_NEW(&scheduler->arena, struct task_slots);

    assert(!scheduler->pool && count > 0);
    slots->scheduler = scheduler;
    slots->count = count;
    scheduler->slot_count += count;
    return slots;
}

static void yield_to_clients(const struct task_slots *slots, int64_t worked_us)
{
    int64_t left_ms = MIN(worked_us * (int64_t)(slots->count - 1) / 1000, REST_MS_MAX);

    while (left_ms > 0 && scheduler_has_clients(slots->scheduler) &&
           scheduler_pause(slots->scheduler, MIN(left_ms, REST_SLICE_MS)))
        left_ms -= REST_SLICE_MS;
}

static void run_task(void *argument)
{
    struct task task = *(struct task *)argument;
    struct task_slots *slots = task.group->slots;
    int64_t started_us = clock_monotonic_us();

    free(argument);
    task.run(task.argument);
    if (task.manner == TASK_YIELDING)
        yield_to_clients(slots, clock_monotonic_us() - started_us);

    LOCK_SCOPE(&slots->lock);
    slots->busy--;
    task.group->running--;
    condition_broadcast(&slots->freed);
}

static void take_slot(struct task_group *group)
{
    struct task_slots *slots = group->slots;
    LOCK_SCOPE(&slots->lock);

    while (slots->busy == slots->count)
        condition_wait(&slots->freed, &slots->lock);
    slots->busy++;
    group->running++;
}

bool task_group_start(struct task_group *group, enum task_manner manner, void (*run)(void *argument),
                      void *argument)
{
    struct scheduler *scheduler = group->slots->scheduler;
    struct error no_thread;

    if (!scheduler_pause(scheduler, 0))
        return false;

    struct task *task = NEW(struct task);
    *task = (struct task){group, manner, run, argument};
    take_slot(group);
    if (workers_submit(scheduler->pool, run_task, task, &no_thread) < 0)
        run_task(task);
    return true;
}

size_t task_group_running(struct task_group *group)
{
    LOCK_SCOPE(&group->slots->lock);

    return group->running;
}

void task_group_wait(struct task_group *group)
{
    LOCK_SCOPE(&group->slots->lock);

    while (group->running > 0)
        condition_wait(&group->slots->freed, &group->slots->lock);
}
