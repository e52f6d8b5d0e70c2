/* sync.c - group commit. One sync job per segment takes all the writes that are parked when it starts, so no
 * thread waits for a sync that another one runs. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/drive/reservation.h"
#include "tarn/base/log.h"

struct sync_job {
    struct volume_job base;
    struct segment *segment;
};

void segment_fail(struct volume *volume, struct segment *segment, const struct error *cause)
{
    log_error("drive %s: segment %" PRIu64 " is closed, and its unfinished shards fail: %s", volume->path,
              segment->number, cause->message);
    mutex_lock(&volume->lock);
    reservations_fail(volume, segment, cause);
    mutex_unlock(&volume->lock);
    volume_request_cleanup(volume);
}

static int run_sync(struct job *job);

/* With the lock held. Syncs of one segment never overlap: the kernel reports an error to only one of them. */
static void start_sync(struct volume *volume, struct segment *segment)
{
    if (segment->syncing || segment->awaiting_sync.count == 0)
        return;

    struct sync_job *sync = volume_job_new(volume, sizeof *sync, run_sync, volume_job_release);
    sync->segment = segment;
    segment->users++;
    segment->syncing = true;
    job_detach(&sync->base.job, segment->is_private ? LANE_LONG_SYNC : LANE_SYNC);
}

void segment_await_sync(struct volume *volume, struct segment *segment, struct job *parked)
{
    *VECTOR_PUSH(&segment->awaiting_sync) = parked;
    start_sync(volume, segment);
}

static int sync_segment(struct volume *volume, struct segment *segment, struct error *err)
{
    int64_t started_us = clock_monotonic_us();

    volume->meters->syncs++;
    if (disk_sync(segment->file, err) < 0) {
        segment_fail(volume, segment, err);
        return err->code;
    }
    stopwatch_stop(&volume->meters->stopwatches[GAUGE_SYNC], started_us);
    volume->meters->failures_in_a_row = 0;
    return 0;
}

static int run_sync(struct job *job)
{
    struct volume *volume = ((struct sync_job *)job)->base.volume;
    struct segment *segment = ((struct sync_job *)job)->segment;

    mutex_lock(&volume->lock);
    struct job **covered = segment->awaiting_sync.items;
    size_t count = segment->awaiting_sync.count;
    memset(&segment->awaiting_sync, 0, sizeof segment->awaiting_sync);
    job->error = segment->failure;
    mutex_unlock(&volume->lock);

    /* After one failure, a sync that succeeds proves nothing. */
    int result = job->error.code < 0 ? job->error.code : sync_segment(volume, segment, &job->error);
    for (size_t i = 0; i < count; i++)
        job_finish(covered[i], result < 0 ? &job->error : NULL);
    free((void *)covered);

    mutex_lock(&volume->lock);
    segment->syncing = false;
    start_sync(volume, segment);
    mutex_unlock(&volume->lock);
    segment_put(volume, segment);
    return result;
}
