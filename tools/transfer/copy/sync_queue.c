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

struct sync_queue {
    sync_queue_handler *handle;
    void *context;
    size_t batch_max;
    struct thread *thread;
    atomic_bool avoids_shared_sync;
    struct mutex lock;
    struct condition has_work, has_room;
    struct downloaded *waiting;
    size_t waiting_count;
    bool is_closed;
    struct error failure;
};

static int fd_of(const struct downloaded *file)
{
    return file->partial.file.descriptor.fd;
}

static void sync_alone(struct downloaded *file)
{
    if (fsync(fd_of(file)) < 0)
        local_failure(&file->outcome, "sync", file->partial.file.path);
    file->is_synced = true;
}

/* Before Linux 5.8, syncfs hides write errors, so each file is asked for its own. And without a journal, ext4
 * writes inodes after it has flushed the device, so one ordinary sync follows. If syncfs fails, the cause may
 * be another program's file: ours are then left to be synced alone. */
static void sync_together(struct downloaded *batch, size_t count, struct downloaded *last)
{
    if (syncfs(fd_of(last)) < 0)
        return;
    sync_alone(last);
    for (struct downloaded *file = batch; file < batch + count && last->outcome.code == 0; file++) {
        if (!file->is_synced && sync_file_range(fd_of(file), 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT) < 0)
            local_failure(&file->outcome, "sync", file->partial.file.path);
        file->is_synced = true;
    }
}

static void sync_batch(struct sync_queue *queue, struct downloaded *batch, size_t count)
{
    struct downloaded *last = NULL;
    size_t unsynced = 0;

    for (struct downloaded *file = batch; file < batch + count; file++) {
        unsynced += !file->is_synced;
        last = file->is_synced ? last : file;
    }
    if (last && unsynced >= SHARED_SYNC_FILES_MIN && !queue->avoids_shared_sync) {
        int64_t started_ms = clock_monotonic_ms();

        sync_together(batch, count, last);
        queue->avoids_shared_sync = clock_monotonic_ms() - started_ms > SHARED_SYNC_MS_MAX;
    }
    for (struct downloaded *file = batch; file < batch + count; file++) {
        if (!file->is_synced)
            sync_alone(file);
        if (file->outcome.code == 0)
            file->outcome.code = file_state_at(fd_of(file), "", false, &file->state, &file->outcome);
    }
}

/* Trades the empty array in *batch for the files that wait. Returns 0 at the end. */
static size_t take_batch(struct sync_queue *queue, struct downloaded **batch)
{
    LOCK_SCOPE(&queue->lock);

    while (queue->waiting_count == 0 && !queue->is_closed)
        condition_wait(&queue->has_work, &queue->lock);
    int64_t deadline_ms = clock_monotonic_ms() + COMPANY_WAIT_MS;
    while (queue->waiting_count < queue->batch_max / 2 && !queue->is_closed &&
           condition_wait_until(&queue->has_work, &queue->lock, deadline_ms)) {
    }
    struct downloaded *taken = queue->waiting;
    size_t count = queue->waiting_count;
    queue->waiting = *batch;
    queue->waiting_count = 0;
    *batch = taken;
    condition_broadcast(&queue->has_room);
    return count;
}

static void work(void *argument)
{
    struct sync_queue *queue = argument;
    struct downloaded *batch = NEW_ARRAY(struct downloaded, queue->batch_max);
    struct error err;

    for (size_t count; (count = take_batch(queue, &batch)) > 0;) {
        sync_batch(queue, batch, count);
        int code = queue->handle(queue->context, batch, count, &err);
        LOCK_SCOPE(&queue->lock);
        if (code < 0 && queue->failure.code == 0)
            queue->failure = err;
    }
    free(batch);
}

static size_t choose_batch_max(void)
{
    struct rlimit files = {0};

    (void)getrlimit(RLIMIT_NOFILE, &files);
    return MAX(MIN(files.rlim_cur / DESCRIPTOR_SHARE, BATCH_FILES_MAX), 2);
}

int sync_queue_start(sync_queue_handler *handle, void *context, struct sync_queue **out, struct error *err)
{
    struct sync_queue *queue = NEW(struct sync_queue);

    queue->handle = handle;
    queue->context = context;
    queue->batch_max = choose_batch_max();
    queue->waiting = NEW_ARRAY(struct downloaded, queue->batch_max);
    if (thread_start("sync", work, queue, &queue->thread, err) < 0) {
        free(queue->waiting);
        free(queue);
        return err->code;
    }
    *out = queue;
    return 0;
}

static int failure_of(const struct sync_queue *queue, struct error *err)
{
    if (queue->failure.code < 0)
        *err = queue->failure;
    return queue->failure.code;
}

int sync_queue_add(struct sync_queue *queue, const struct remote_object *object, struct partial *partial,
                   struct error *err)
{
    struct downloaded file = {.object = object, .partial = *partial};

    if (partial->partials->medium != MEDIUM_LOCAL_DISK || object->size > SMALL_FILE_BYTES_MAX ||
        queue->avoids_shared_sync)
        sync_alone(&file);
    *partial = (struct partial){0};
    LOCK_SCOPE(&queue->lock);
    while (queue->waiting_count == queue->batch_max)
        condition_wait(&queue->has_room, &queue->lock);
    queue->waiting[queue->waiting_count++] = file;
    if (queue->waiting_count == 1 || queue->waiting_count == queue->batch_max / 2)
        condition_signal(&queue->has_work);
    return failure_of(queue, err);
}

int sync_queue_finish(struct sync_queue *queue, struct error *err)
{
    mutex_lock(&queue->lock);
    queue->is_closed = true;
    condition_signal(&queue->has_work);
    mutex_unlock(&queue->lock);
    thread_join(queue->thread);
    int code = failure_of(queue, err);
    free(queue->waiting);
    free(queue);
    return code;
}

void downloaded_rename(struct downloaded *file, const struct descriptor *folder, bool replaces)
{
    const struct partial *partial = &file->partial;

    file->outcome.code = folder_move(&partial->partials->folder, partial->name.text, folder,
                                     partial->file.path, replaces, &file->outcome);
}
