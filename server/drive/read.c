/* read.c - reads of shard data: from the page cache at once if it has them, else through the queue. */
#include "server/drive/calls.h"

#define MEMORY_WAIT_MS SECOND_MS
#define LATENCY_WEIGHT 8

struct read_job {
    struct volume_job base;
    uint64_t segment, offset, ahead;
    size_t size;
    struct chunk *room;
};

/* Two workers may lose each other's sample, which an average can bear. */
static void note_latency(struct meters *meters, int64_t took_us)
{
    int64_t before_us = meters->latency_us;

    meters->latency_us = before_us ? before_us + (took_us - before_us) / LATENCY_WEIGHT : took_us;
}

static int read_range(struct read_job *read, const struct segment *segment, struct error *err)
{
    struct meters *meters = read->base.volume->meters;
    int64_t start_us = clock_monotonic_us();
    size_t got = 0;

    if (read->ahead > 0)
        disk_read_ahead(segment->file, read->offset, read->size + read->ahead);
    if (disk_read(segment->file, read->offset, read->room->data, read->size, &got, err) < 0) {
        meters->read_errors++;
        return err->code;
    }
    if (got < read->size)
        return error_set(err, ERR_CORRUPT, "the segment ends before the shard does");

    bool small = read->size + read->ahead < LARGE_BYTES;
    stopwatch_stop(&meters->stopwatches[small ? GAUGE_SMALL_READ : GAUGE_LARGE_READ], start_us);
    if (small)
        note_latency(meters, clock_monotonic_us() - start_us);
    return 0;
}

static int run_read(struct job *job)
{
    struct read_job *read = (struct read_job *)job;
    struct segment *segment = NULL;

    if (segment_get(read->base.volume, read->segment, &segment, &job->error) < 0)
        return job->error.code;

    int result = read_range(read, segment, &job->error);
    segment_put(read->base.volume, segment);
    return result;
}

static void release_read(struct job *job)
{
    chunk_unref(((struct read_job *)job)->room);
    volume_job_release(job);
}

static uint64_t offset_in_segment(const struct shard_call *call)
{
    return call->location.offset + SHARD_HEADER_BYTES + call->offset;
}

static bool read_from_cache(struct volume *volume, const struct shard_call *call, struct chunk *room)
{
    /* A miss starts I/O, and even starting it can block on a device that hangs. */
    if (queue_status(volume->queue).sluggish)
        return false;

    struct segment *segment = segment_get_cached(volume, call->location.segment);
    if (!segment)
        return false;

    bool hit = disk_read_cached(segment->file, offset_in_segment(call), room->data, call->size);
    segment_put(volume, segment);
    return hit;
}

/* To the end of the shard's present run, so that all reads within a run ask for the same bytes. A window that
 * slid along with them would grow by one unit, and cost one seek, each time. A short last run is taken too.
 */
static uint64_t bytes_ahead(const struct shard_call *call)
{
    uint64_t rest_of_run = RUN_BYTES - 1 - (call->offset + call->size - 1) % RUN_BYTES;

    return call->ahead <= rest_of_run + RUN_BYTES / 2 ? call->ahead : rest_of_run;
}

static int read_from_device(struct volume *volume, const struct shard_call *call, struct chunk *room,
                            int64_t deadline_ms, struct error *err)
{
    struct read_job *read = volume_job_new(volume, sizeof *read, run_read, release_read);

    read->segment = call->location.segment;
    read->offset = offset_in_segment(call);
    read->size = call->size;
    read->ahead = bytes_ahead(call);
    read->room = chunk_ref(room);

    enum lane lane = read->size + read->ahead < LARGE_BYTES ? LANE_QUICK : LANE_STREAM;
    int result = job_call(&read->base.job, lane, deadline_ms, err);
    job_unref(&read->base.job);
    return result;
}

int serve_read(struct volume *volume, const struct shard_call *call, const struct peer_request *request,
               struct peer_reply *reply, struct error *err)
{
    struct chunk *room = NULL;

    if (call->size == 0)
        return error_set(err, ERR_INVALID, "a read of no bytes");
    if (pool_take(request->pool, call->size, MEMORY_WAIT_MS, &room, err) < 0)
        return err->code;
    if (!read_from_cache(volume, call, room) &&
        read_from_device(volume, call, room, request->deadline_ms, err) < 0) {
        chunk_unref(room);
        return err->code;
    }
    volume->meters->reads++;
    volume->meters->read_bytes += call->size;
    reply->bulk = slice_of(room->data, call->size);
    reply->bulk_owner = room;
    return 0;
}
