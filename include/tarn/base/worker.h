/* worker.h - background threads: a job that repeats, and a bounded pool for tasks. Both are thread-safe. */
#ifndef TARN_BASE_WORKER_H
#define TARN_BASE_WORKER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tarn/base/error.h"

struct ticker;

/* Calls `tick` at once, and again after the number of milliseconds that it returns. */
int ticker_start(const char *name, int64_t (*tick)(struct ticker *, void *), void *argument,
                 struct ticker **out, struct error *err) MUST_CHECK;
/* Brings the next tick forward to now. */
void ticker_wake(struct ticker *ticker);
/* For long ticks: sleeps (0 only asks), and returns false if the ticker is being stopped. */
bool ticker_pause(struct ticker *ticker, int64_t duration_ms);
/* Waits for a running tick, and frees the ticker. NULL is allowed. */
void ticker_stop(struct ticker *ticker);

struct workers;

/* Threads start as they are needed, up to threads_max. At most queue_max tasks wait for one. */
struct workers *workers_new(const char *name, size_t threads_max, size_t queue_max);
/* ERR_BUSY, at once, if the queue is full. Tasks start in order. */
int workers_submit(struct workers *workers, void (*run)(void *), void *argument,
                   struct error *err) MUST_CHECK;
/* Runs all that is queued first. NULL is allowed. */
void workers_free(struct workers *workers);

#endif
