/* thread.h - threads, locks and waits. A seam: the simulator runs the same code on fibers. */
#ifndef TARN_BASE_THREAD_H
#define TARN_BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "tarn/base/error.h"

/* Zeroed storage is a valid mutex or condition; neither needs releasing. */
struct mutex {
    pthread_mutex_t system;
};

struct condition {
    pthread_cond_t system;
};

void mutex_lock(struct mutex *mutex);
bool mutex_try_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);

/* Both may wake for no reason. The second returns false once the deadline has passed. */
void condition_wait(struct condition *condition, struct mutex *mutex);
bool condition_wait_until(struct condition *condition, struct mutex *mutex, int64_t deadline_ms);
void condition_signal(struct condition *condition);
void condition_broadcast(struct condition *condition);

static inline void mutex_guard_release(struct mutex **guard)
{
    mutex_unlock(*guard);
}

/* Holds the mutex to the end of the enclosing block. */
#define LOCK_SCOPE(mutex_pointer)                                                             \
    __attribute__((cleanup(mutex_guard_release))) struct mutex *held_mutex = (mutex_pointer); \
    mutex_lock(held_mutex)

struct thread;

/* `name` shows in ps and perf; 15 characters count. */
int thread_start(const char *name, void (*run)(void *), void *argument, struct thread **out,
                 struct error *err) MUST_CHECK;
/* Waits for the thread and frees it. NULL is allowed. */
void thread_join(struct thread *thread);

#endif
