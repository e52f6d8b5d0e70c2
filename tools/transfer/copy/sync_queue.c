#include "tools/transfer/copy/sync_queue.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tarn/base/clock.h"

#define BATCH_FILES_MAX 512
/* A batch may hold this share of the descriptors that the process may have, and so may the next. */
#define DESCRIPTOR_SHARE 8
#define COMPANY_WAIT_MS 200
#define SMALL_FILE_BYTES_MAX MIB
#define SHARED_SYNC_FILES_MIN 8
/* One that takes longer is held up by what other programs write. */
#define SHARED_SYNC_MS_MAX (3 * SECOND_MS)

struct arrivals {
    arrivals_handler *handle;
    void *context;
    size_t batch_max;
    struct thread *thread;
    atomic_bool avoids_shared_sync;
    struct mutex lock;
    struct condition has_work, has_room;
    struct arrival *waiting;
    size_t waiting_count;
    bool is_closed;
    struct error failure;
};

static int fd_of(const struct arrival *arrival)
{
    return arrival->partial.file.descriptor.fd;
}

static void sync_alone(struct arrival *arrival)
{
    if (fsync(fd_of(arrival)) < 0)
        local_failure(&arrival->outcome, "sync", arrival->partial.file.path);
    arrival->is_synced = true;
}

/* Before Linux 5.8, syncfs hides write errors, so each file is asked for its own. And without a journal, ext4
 * writes inodes after it has flushed the device, so one ordinary sync follows. If syncfs fails, the cause may
 * be another program's file: ours are then left to be synced alone. */
static void sync_together(struct arrival *batch, size_t count, struct arrival *last)
{
    if (syncfs(fd_of(last)) < 0)
        return;
    sync_alone(last);
    for (struct arrival *arrival = batch; arrival < batch + count && last->outcome.code == 0; arrival++) {
        if (!arrival->is_synced && sync_file_range(fd_of(arrival), 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT) < 0)
            local_failure(&arrival->outcome, "sync", arrival->partial.file.path);
        arrival->is_synced = true;
    }
}

static void sync_batch(struct arrivals *arrivals, struct arrival *batch, size_t count)
{
    struct arrival *last = NULL;
    size_t unsynced = 0;

    for (struct arrival *arrival = batch; arrival < batch + count; arrival++) {
        unsynced += !arrival->is_synced;
        last = arrival->is_synced ? last : arrival;
    }
    if (last && unsynced >= SHARED_SYNC_FILES_MIN && !arrivals->avoids_shared_sync) {
        int64_t started_ms = clock_monotonic_ms();

        sync_together(batch, count, last);
        arrivals->avoids_shared_sync = clock_monotonic_ms() - started_ms > SHARED_SYNC_MS_MAX;
    }
    for (struct arrival *arrival = batch; arrival < batch + count; arrival++) {
        if (!arrival->is_synced)
            sync_alone(arrival);
        if (arrival->outcome.code == 0)
            arrival->outcome.code =
                file_state_at(fd_of(arrival), "", false, &arrival->state, &arrival->outcome);
    }
}

/* Trades the empty array in *batch for the files that wait. Returns 0 at the end. */
static size_t take_batch(struct arrivals *arrivals, struct arrival **batch)
{
    LOCK_SCOPE(&arrivals->lock);

    while (arrivals->waiting_count == 0 && !arrivals->is_closed)
        condition_wait(&arrivals->has_work, &arrivals->lock);
    int64_t deadline_ms = clock_monotonic_ms() + COMPANY_WAIT_MS;
    while (arrivals->waiting_count < arrivals->batch_max / 2 && !arrivals->is_closed &&
           condition_wait_until(&arrivals->has_work, &arrivals->lock, deadline_ms)) {
    }
    struct arrival *taken = arrivals->waiting;
    size_t count = arrivals->waiting_count;
    arrivals->waiting = *batch;
    arrivals->waiting_count = 0;
    *batch = taken;
    condition_broadcast(&arrivals->has_room);
    return count;
}

static void work(void *argument)
{
    struct arrivals *arrivals = argument;
    struct arrival *batch = NEW_ARRAY(struct arrival, arrivals->batch_max);
    struct error err;

    for (size_t count; (count = take_batch(arrivals, &batch)) > 0;) {
        sync_batch(arrivals, batch, count);
        int code = arrivals->handle(arrivals->context, batch, count, &err);
        LOCK_SCOPE(&arrivals->lock);
        if (code < 0 && arrivals->failure.code == 0)
            arrivals->failure = err;
    }
    free(batch);
}

static size_t choose_batch_max(void)
{
    struct rlimit files = {0};

    (void)getrlimit(RLIMIT_NOFILE, &files);
    return MAX(MIN(files.rlim_cur / DESCRIPTOR_SHARE, BATCH_FILES_MAX), 2);
}

int arrivals_start(arrivals_handler *handle, void *context, struct arrivals **out, struct error *err)
{
    struct arrivals *arrivals = NEW(struct arrivals);

    arrivals->handle = handle;
    arrivals->context = context;
    arrivals->batch_max = choose_batch_max();
    arrivals->waiting = NEW_ARRAY(struct arrival, arrivals->batch_max);
    if (thread_start("arrivals", work, arrivals, &arrivals->thread, err) < 0) {
        free(arrivals->waiting);
        free(arrivals);
        return err->code;
    }
    *out = arrivals;
    return 0;
}

static int failure_of(const struct arrivals *arrivals, struct error *err)
{
    if (arrivals->failure.code < 0)
        *err = arrivals->failure;
    return arrivals->failure.code;
}

int arrivals_add(struct arrivals *arrivals, const struct lake_object *object, struct partial *partial,
                 struct error *err)
{
    struct arrival arrival = {.object = object, .partial = *partial};

    if (partial->workshop->medium != MEDIUM_LOCAL_DISK || object->size > SMALL_FILE_BYTES_MAX ||
        arrivals->avoids_shared_sync)
        sync_alone(&arrival);
    *partial = (struct partial){0};
    LOCK_SCOPE(&arrivals->lock);
    while (arrivals->waiting_count == arrivals->batch_max)
        condition_wait(&arrivals->has_room, &arrivals->lock);
    arrivals->waiting[arrivals->waiting_count++] = arrival;
    if (arrivals->waiting_count == 1 || arrivals->waiting_count == arrivals->batch_max / 2)
        condition_signal(&arrivals->has_work);
    return failure_of(arrivals, err);
}

int arrivals_finish(struct arrivals *arrivals, struct error *err)
{
    mutex_lock(&arrivals->lock);
    arrivals->is_closed = true;
    condition_signal(&arrivals->has_work);
    mutex_unlock(&arrivals->lock);
    thread_join(arrivals->thread);
    int code = failure_of(arrivals, err);
    free(arrivals->waiting);
    free(arrivals);
    return code;
}

void arrival_name(struct arrival *arrival, const struct descriptor *folder, bool replaces)
{
    const struct partial *partial = &arrival->partial;

    arrival->outcome.code = folder_move(&partial->workshop->folder, partial->name.text, folder,
                                        partial->file.path, replaces, &arrival->outcome);
}
