/* state.h - what scheduler.c and tasks.c share. */
#ifndef SERVER_SCHEDULER_STATE_H
#define SERVER_SCHEDULER_STATE_H

#include "tarn/base/thread.h"
#include "tarn/base/worker.h"
#include "tarn/scheduler.h"

struct scheduled_job {
    struct scheduler *scheduler;
    const struct job_type *type;
    void *state;
    struct ticker *ticker;
};

struct scheduler {
    /* These do not change while jobs run. */
    struct job_context context;
    struct arena arena;
    VECTOR(struct scheduled_job) jobs;
    size_t slot_count;
    struct workers *pool;

    struct mutex lock; /* for the rest, and for every struct pace */
    struct condition stopped;
    bool stopping;
    int64_t own_clients_ms, peer_clients_ms; /* when they were last seen; 0: never */
};

/* Whether any node has had clients lately. */
bool scheduler_has_clients(struct scheduler *scheduler);

#endif
