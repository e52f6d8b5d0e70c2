#include "tarn/base/thread.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tarn/base/memory.h"

struct thread {
    pthread_t system;
    char name[16];
    void (*run)(void *);
    void *argument;
};

void mutex_lock(struct mutex *mutex)
{
    pthread_mutex_lock(&mutex->system);
}

bool mutex_try_lock(struct mutex *mutex)
{
    return pthread_mutex_trylock(&mutex->system) == 0;
}

void mutex_unlock(struct mutex *mutex)
{
    pthread_mutex_unlock(&mutex->system);
}

void condition_wait(struct condition *condition, struct mutex *mutex)
{
    pthread_cond_wait(&condition->system, &mutex->system);
}

bool condition_wait_until(struct condition *condition, struct mutex *mutex, int64_t deadline_ms)
{
    deadline_ms = MAX(deadline_ms, 0);
    struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};

    return pthread_cond_clockwait(&condition->system, &mutex->system, CLOCK_MONOTONIC, &deadline) !=
           ETIMEDOUT;
}

void condition_signal(struct condition *condition)
{
    pthread_cond_signal(&condition->system);
}

void condition_broadcast(struct condition *condition)
{
    pthread_cond_broadcast(&condition->system);
}

static void *thread_main(void *argument)
{
    struct thread *thread = argument;

    pthread_setname_np(pthread_self(), thread->name);
    thread->run(thread->argument);
    return NULL;
}

int thread_start(const char *name, void (*run)(void *), void *argument, struct thread **out,
                 struct error *err)
{
    struct thread *thread = NEW(struct thread);

    (void)snprintf(thread->name, sizeof thread->name, "%.15s", name);
    thread->run = run;
    thread->argument = argument;
    int failure = pthread_create(&thread->system, NULL, thread_main, thread);
    if (failure) {
        free(thread);
        error_set_errno(err, failure, "cannot start the thread '%s'", name);
        return err->code = ERR_BUSY;
    }
    *out = thread;
    return 0;
}

void thread_join(struct thread *thread)
{
    if (!thread)
        return;
    pthread_join(thread->system, NULL);
    free(thread);
}
