/* queue.h - one drive's bounded queue of I/O, and the few threads that work it off. Thread-safe.
 *
 * A job owns everything that it touches, so whoever waits for it can leave when the device hangs.
 *
 * All background work shares one budget. While the device has clients, that work goes in short turns, one at
 * a time, whenever nothing else is waiting or running. So a client waits for one turn at most, and idle time
 * is not lost. If clients leave no idle time, background work still gets about a fifth. */
#ifndef TARN_DRIVE_QUEUE_H
#define TARN_DRIVE_QUEUE_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "tarn/base/thread.h"

/* How many jobs may wait in one lane. */
#define LANE_JOBS_MAX 256

/* Jobs start oldest first, but each lane has a limit on its threads, and one thread is kept for LANE_QUICK.
 */
enum lane {
    LANE_QUICK, /* small reads, and the look at the folder */
    LANE_STREAM,
    LANE_WRITE,
    LANE_SYNC,
    LANE_LONG_SYNC, /* of one long shard each, so that many may wait */
    /* The rest are background lanes. They have a thread each, on top of the others. */
    LANE_BACKGROUND,      /* deleting, listing and cleaning up */
    LANE_BACKGROUND_DATA, /* reads and writes that no client waits for */
    LANES,
};

/* The first member of a heap block that holds the job's inputs and results. */
struct job {
    /* Returns 0, an error in job->error, or JOB_PARKED: it took a reference for whoever calls job_finish. */
    int (*run)(struct job *job);
    /* Releases what the block holds, on any thread. May be NULL. */
    void (*release)(struct job *job);
    struct error error;

    /* The queue's own. */
    struct queue *queue;
    atomic_int references;
    enum lane lane;
    bool waiting, finished;
    uint64_t order;
    atomic_llong active_ms;
    struct condition changed;
    TAILQ_ENTRY(job) link;
};

enum {
    JOB_PARKED = 1
};

/* Zeroed, with one reference. */
void *job_new(struct queue *queue, size_t size, int (*run)(struct job *), void (*release)(struct job *));
void job_ref(struct job *job);
void job_unref(struct job *job);

/* ERR_BUSY or ERR_UNAVAILABLE, at once, if the lane is full or the drive is stalled. */
int job_submit(struct job *job, enum lane lane, struct error *err) MUST_CHECK;
/* For the drive's own jobs, which bound their number themselves. It takes over the caller's reference. */
void job_detach(struct job *job, enum lane lane);
/* The job's result. After ERR_TIMEOUT or ERR_UNAVAILABLE it may still be running: leave its results alone. */
int job_wait(struct job *job, int64_t deadline_ms, struct error *err) MUST_CHECK;
/* Submits and waits. */
int job_call(struct job *job, enum lane lane, int64_t deadline_ms, struct error *err) MUST_CHECK;
/* Ends a parked job, with `failure` unless that is NULL, and drops a reference. */
void job_finish(struct job *job, const struct error *failure);
/* A job of many steps calls this after each, so that it does not pass for a hang. */
void job_note_progress(struct job *job);

/* What a turn may move. The short one takes a hard disk little longer than its seek. */
#define TURN_BYTES (256 * KIB)
#define OWED_TURN_BYTES MIB
#define TURN_UNLIMITED SIZE_MAX

/* A background job calls this before each access to the device, with no lock held. It ends the job's last
 * turn, waits for the next, and returns how many bytes that may move. It notes progress too. */
size_t job_take_turn(struct job *job);
/* A client's call needs the device. */
void queue_note_client(struct queue *queue);
/* Whether one has lately. */
bool queue_has_clients(struct queue *queue);
/* Whether a job that is not in a background lane is waiting or running. */
bool queue_is_busy(struct queue *queue);

struct queue_status {
    uint32_t jobs, running;
    uint64_t refusals;
    int64_t silence_ms; /* of the slowest system call in progress */
    bool sluggish;      /* some system call has taken long already */
    bool stalled;
};

/* The first thread starts here, so that a job never lacks one. */
int queue_new(struct queue **out, struct error *err) MUST_CHECK;
struct queue_status queue_status(struct queue *queue);
/* Runs what is queued, and ends the threads. False if the device hangs: the queue must be left to them then.
 */
bool queue_stop(struct queue *queue);
void queue_free(struct queue *queue);

#endif
