/* scheduler.h - what all of a node's background jobs share: their schedule, one pool of threads for their
 * tasks, and the ways to stop, to keep to a rate and to yield to clients. Thread-safe.
 *
 * S1. Each job takes its steps on a thread of its own, so a slow job delays no other.
 * S2. The pool has a thread for every slot that was reserved, so no task waits for another job's tasks.
 * S3. Only steps start tasks and wait for them. Tasks never do, so the pool cannot deadlock. */
#ifndef TARN_SCHEDULER_H
#define TARN_SCHEDULER_H

#include "tarn/base/clock.h"
#include "tarn/base/schema.h"
#include "tarn/object.h"

struct scheduler;

/* The parts of the node that jobs work with. It lives as long as the scheduler. */
struct job_context {
    struct scheduler *scheduler;
    struct cluster *cluster;
    struct gc_queue *gc_queue;
    struct objects *objects;
};

struct scheduler *scheduler_new(struct cluster *cluster, struct gc_queue *gc_queue, struct objects *objects);
const struct job_context *scheduler_context(struct scheduler *scheduler);
/* After cluster_start. */
int scheduler_start(struct scheduler *scheduler, struct error *err) MUST_CHECK;
/* Ends every pause, and waits for the steps that are running. */
void scheduler_stop(struct scheduler *scheduler);
/* After scheduler_stop, if it was started. */
void scheduler_free(struct scheduler *scheduler);

/* ---- Jobs ---- */

struct job_type {
    const char *name;           /* of its thread */
    void (*prepare)(void *job); /* optional: once the stores are open, and before any job's first step */
    int64_t (*step)(void *job); /* returns the milliseconds until the next */
    void (*release)(void *job); /* optional */
};

/* Before scheduler_start. The scheduler takes `job`, which is on the heap. */
void scheduler_add(struct scheduler *scheduler, const struct job_type *type, void *job);

/* Sleeps (0 only asks), and returns false if the node is stopping. A long step calls it often. */
bool scheduler_pause(struct scheduler *scheduler, int64_t duration_ms);
/* ERR_CANCELLED, for work that was cut short by that. */
int job_error_stopping(struct error *err);

/* The node to ask about work that cluster_is_first_online gives to one. */
uint32_t job_first_online(struct cluster *cluster, const struct catalog *catalog);

/* Spaces work out to a rate. Threads may share one. Set the rate, and zero the rest. */
struct pace {
    uint64_t bytes_per_second; /* 0: no limit */
    int64_t next_us;
};

/* Waits for the turn of these bytes. Returns as scheduler_pause does. */
bool scheduler_pace(struct scheduler *scheduler, struct pace *pace, uint64_t bytes);

/* Whether this node has moved bytes for clients in the last second. */
bool scheduler_has_own_clients(struct scheduler *scheduler);
/* Another node has. Tasks yield to those too, for a moment: repair asks the nodes while it has work. */
void scheduler_note_peer_clients(struct scheduler *scheduler);

/* ---- Tasks: the work that a step does side by side ---- */

struct task_slots;

/* Before scheduler_start: room in the pool for so many tasks at once. Threads start only as they are needed.
 */
struct task_slots *scheduler_reserve(struct scheduler *scheduler, size_t count);

/* The tasks that one step waits for. Set the slots, which groups may share, and zero the rest. */
struct task_group {
    struct task_slots *slots;
    size_t running;
};

enum task_manner {
    TASK_STEADY,
    /* While any node has clients, it rests afterwards, so much that all the slots together work like one. */
    TASK_YIELDING,
};

/* Waits for a free slot, and starts the task. False, without running it, if the node is stopping. */
bool task_group_start(struct task_group *group, enum task_manner manner, void (*run)(void *argument),
                      void *argument);
size_t task_group_running(struct task_group *group);
void task_group_wait(struct task_group *group);

/* ---- What a job remembers over a restart ---- */

/* Keeps the value in each of this node's stores, under the schema's format. It neither syncs nor fails. */
void job_state_save(struct cluster *cluster, const struct schema *schema, const void *value);
/* `take` gets each intact copy, which lives until it returns. */
void job_state_load(struct cluster *cluster, const struct schema *schema,
                    void (*take)(void *context, const void *value), void *context);

#endif
