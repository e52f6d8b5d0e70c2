/* trim.c - takes proven referrers out of their extents: one round for each extent, and many at once. */
#include <stdlib.h>
#include <string.h>

#include "server/gc/gc.h"
#include "tarn/base/log.h"
#include "tarn/referrers.h"

struct trim {
    const struct gc_pass *pass;
    struct gc_candidate **candidates;
    size_t count;
};

static int compare_extents(const void *left, const void *right)
{
    const struct blob_owner *a = &(*(struct gc_candidate *const *)left)->owner;
    const struct blob_owner *b = &(*(struct gc_candidate *const *)right)->owner;

    return memcmp(a->extent, b->extent, sizeof a->extent);
}

static void run_trim(void *argument)
{
    const struct trim *trim = argument;
    struct gc_queue *gc_queue = scheduler_context(trim->pass->scheduler)->gc_queue;
    SCOPED(session) session = {0};
    struct error err;

    session_init(&session, trim->pass->cluster);
    if (referrers_trim(&session, gc_queue, trim->candidates, trim->count, &err) < 0)
        log_debug("cannot take referrers out of an extent, and will try again: %s", err.message);
}

void gc_trim(const struct gc_pass *pass, struct gc_candidate **candidates, size_t count)
{
    SCOPED(arena) arena = {0};
    VECTOR(struct trim) trims = {0};
    struct task_group tasks = {.slots = pass->slots};

    if (count == 0)
        return;
    qsort((void *)candidates, count, sizeof(struct gc_candidate *), compare_extents);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_extents((void *)&candidates[i - 1], (void *)&candidates[i]) != 0)
            *ARENA_PUSH(&arena, &trims) = (struct trim){.pass = pass, .candidates = candidates + i};
        trims.items[trims.count - 1].count++;
    }
    for (size_t i = 0; i < trims.count; i++)
        task_group_start(&tasks, TASK_STEADY, run_trim, &trims.items[i]);
    task_group_wait(&tasks);
}
