/* read.c - reads of shard data: from the page cache at once if it has them, else through the queue. */
#include "server/drive/calls.h"
#include "tarn/base/log.h"

#define MEMORY_WAIT_MS SECOND_MS
#define LATENCY_WEIGHT 8

struct read_job {
    struct volume_job base;
    uint64_t segment, offset, ahead, behind;
    size_t size;
    bool background, contiguous;
    struct chunk *room; /* NULL if it only reads ahead */
};

/* Two workers may lose each other's sample, which an average can bear. */
static void note_latency(struct meters *meters, int64_t took_us)
{
    int64_t before_us = meters->latency_us;

    meters->latency_us = before_us ? before_us + (took_us - before_us) / LATENCY_WEIGHT : took_us;
}

static bool is_small(const struct read_job *read)
{
    return read->behind + read->size + read->ahead < LARGE_BYTES;
}

/* A run goes to the device in many requests, and another run's in between would cost a seek each. */
static void send_for_run(const struct read_job *read, const struct segment *segment)
{
    LOCK_SCOPE(&read->base.volume->run_lock);

    disk_read_ahead(segment->file, read->offset - read->behind, read->behind + read->size + read->ahead);
}

/* Brings a background read into the page cache, a turn at a time. The rest of its run follows only until a
 * client wants the device. An error will show when the bytes are read. */
static void fetch_in_turns(struct read_job *read, const struct segment *segment, size_t turn_bytes)
{
    uint64_t asked_end = read->offset + read->size, end = asked_end + read->ahead;

    for (uint64_t at = read->offset;; turn_bytes = job_take_turn(&read->base.job)) {
        uint64_t size = MIN(turn_bytes, end - at);
        uint8_t last = 0;
        size_t got = 0;
        struct error ignored;

        disk_read_ahead(segment->file, at, size);
        at += size;
        if (disk_read(segment->file, at - 1, &last, 1, &got, &ignored) < 0 || at == end ||
            (at >= asked_end && queue_is_busy(read->base.volume->queue)))
            return;
    }
}

/* Contiguous blobs load the drives unevenly, and a drive must not pass for slow because its objects are in
 * demand. So their reads count only as far as they did not wait for others. */
static void note_time(const struct read_job *read, int64_t start_us)
{
    struct meters *meters = read->base.volume->meters;
    struct queue *queue = read->base.volume->queue;
    bool small = is_small(read);
    int64_t took_us = clock_monotonic_us() - start_us;

    if (small)
        note_latency(meters, took_us);
    if (read->contiguous && !small && queue_has_clients(queue))
        return;
    if (read->contiguous)
        start_us += took_us - took_us / MAX(queue_status(queue).running, 1);
    stopwatch_stop(&meters->stopwatches[small ? GAUGE_SMALL_READ : GAUGE_LARGE_READ], start_us);
}

static int read_range(struct read_job *read, const struct segment *segment, struct error *err)
{
    struct meters *meters = read->base.volume->meters;
    size_t turn_bytes = read->background ? job_take_turn(&read->base.job) : TURN_UNLIMITED;
    bool in_turns = read->size + read->ahead > turn_bytes;
    int64_t start_us = clock_monotonic_us();
    size_t got = 0;

    if (in_turns)
        fetch_in_turns(read, segment, turn_bytes);
    else if (read->behind + read->ahead > 0)
        send_for_run(read, segment);
    if (!read->room)
        return 0;
    if (disk_read(segment->file, read->offset, read->room->data, read->size, &got, err) < 0) {
        meters->read_errors++;
        return err->code;
    }
    if (got < read->size)
        return error_set(err, ERR_CORRUPT, "the segment ends before the shard does");

    meters->last_read_segment = read->segment;
    meters->last_read_offset = read->offset;
    if (!in_turns)
        note_time(read, start_us);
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

/* NULL unless it is open already, on a drive that keeps up. A miss in the page cache starts I/O, and even
 * starting it can block on a device that hangs. */
static struct segment *get_quick_segment(struct volume *volume, const struct shard_call *call)
{
    return queue_status(volume->queue).sluggish ? NULL : segment_get_cached(volume, call->location.segment);
}

static bool read_from_cache(struct volume *volume, const struct shard_call *call, struct chunk *room)
{
    struct segment *segment = get_quick_segment(volume, call);

    if (!segment)
        return false;

    /* The I/O that a miss starts would tear this piece out of its run, or be out of turn. */
    uint64_t offset = offset_in_segment(call);
    bool in_run = call->ahead > 0 || call->behind > 0 || call->background;
    bool hit = (!in_run || disk_is_cached(segment->file, offset, call->size)) &&
               disk_read_cached(segment->file, offset, room->data, call->size);
    segment_put(volume, segment);
    return hit;
}

static uint64_t run_bytes_of(const struct shard_call *call)
{
    return call->contiguous_bytes ? CONTIGUOUS_RUN_BYTES : RUN_BYTES;
}

/* To the end of the shard's present run, so that all reads within a run ask for the same bytes. A window that
 * slid along with them would grow by one unit, and cost one seek, each time. A short last run is taken too.
 */
static uint64_t bytes_ahead(const struct shard_call *call)
{
    uint64_t run_bytes = run_bytes_of(call);
    uint64_t rest_of_run = run_bytes - 1 - (call->offset + call->size - 1) % run_bytes;

    return call->ahead <= rest_of_run + run_bytes / 2 ? call->ahead : rest_of_run;
}

/* Back to the start of the present run. An object in a contiguous shard may begin a little before that. */
static uint64_t bytes_behind(const struct shard_call *call)
{
    uint64_t in_run = call->offset % run_bytes_of(call);
    bool is_short =
        call->contiguous_bytes && call->behind + call->size + call->ahead <= RUN_BYTES + FRAME_BYTES;

    return MIN(call->behind, is_short ? call->offset : in_run);
}

static enum lane lane_of(const struct read_job *read)
{
    return read->background ? LANE_BACKGROUND_DATA : is_small(read) ? LANE_QUICK : LANE_STREAM;
}

static int read_from_device(struct volume *volume, const struct shard_call *call, struct chunk *room,
                            int64_t deadline_ms, struct error *err)
{
    struct read_job *read = volume_job_new(volume, sizeof *read, run_read, release_read);

    read->segment = call->location.segment;
    read->offset = offset_in_segment(call);
    read->size = call->size;
    read->ahead = bytes_ahead(call);
    read->behind = call->background ? 0 : bytes_behind(call);
    read->background = call->background;
    read->contiguous = call->contiguous_bytes > 0;
    read->room = chunk_ref(room);
    if (!call->background)
        queue_note_client(volume->queue);

    int result = job_call(&read->base.job, lane_of(read), deadline_ms, err);
    job_unref(&read->base.job);
    return result;
}

static int read_into_chunk(struct volume *volume, const struct shard_call *call,
                           const struct peer_request *request, struct peer_reply *reply, struct error *err)
{
    struct chunk *room = NULL;

    if (pool_take(request->pool, call->size, MEMORY_WAIT_MS, &room, err) < 0)
        return err->code;
    if (!read_from_cache(volume, call, room) &&
        read_from_device(volume, call, room, request->deadline_ms, err) < 0) {
        chunk_unref(room);
        return err->code;
    }
    reply->bulk = slice_of(room->data, call->size);
    reply->bulk_owner = room;
    return 0;
}

/* The bytes go from the page cache straight to the caller's room, or to its socket. */
static bool pass_from_cache(struct volume *volume, const struct shard_call *call,
                            const struct peer_request *request, struct peer_reply *reply)
{
    bool has_room = request->reply_room && call->size <= request->reply_room_size;
    uint64_t offset = offset_in_segment(call);

    if (!has_room && (request->file_bytes_min == 0 || call->size < request->file_bytes_min))
        return false;

    struct segment *segment = get_quick_segment(volume, call);
    if (!segment)
        return false;
    if (disk_is_cached(segment->file, offset, call->size)) {
        int shared = has_room ? DISK_CLOSED : disk_share(segment->file);

        if (shared != DISK_CLOSED)
            reply->bulk_file = (struct peer_file){shared, offset, call->size};
        else if (has_room && disk_read_cached(segment->file, offset, request->reply_room, call->size))
            reply->bulk = slice_of(request->reply_room, call->size);
    }
    segment_put(volume, segment);
    return reply->bulk.size + reply->bulk_file.size > 0;
}

/* Reads ahead of a reader of neighbouring objects, and does not wait for that. */
static void follow_trail(struct volume *volume, const struct shard_call *call)
{
    struct trail_step step = {
        .segment = call->location.segment,
        .start = offset_in_segment(call),
        .end = offset_in_segment(call) + call->size,
        .limit = call->location.offset + SHARD_HEADER_BYTES + call->contiguous_bytes,
        .ends_request = call->ahead == 0,
    };
    uint64_t from = 0, size = trails_follow(&volume->trails, &step, RUN_BYTES, &from);
    struct error refused;

    if (size == 0)
        return;

    struct read_job *read = volume_job_new(volume, sizeof *read, run_read, release_read);

    read->segment = step.segment;
    read->offset = from;
    read->ahead = size;
    read->background = call->background;
    if (!call->background)
        queue_note_client(volume->queue);
    if (job_submit(&read->base.job, lane_of(read), &refused) < 0)
        log_debug("drive %s does not read ahead: %s", volume->path, refused.message);
    job_unref(&read->base.job);
}

int serve_read(struct volume *volume, const struct shard_call *call, const struct peer_request *request,
               struct peer_reply *reply, struct error *err)
{
    if (call->size == 0)
        return error_set(err, ERR_INVALID, "a read of no bytes");
    if (!pass_from_cache(volume, call, request, reply)) {
        reply->wants_worker = request->is_inline;
        if (reply->wants_worker)
            return error_set(err, ERR_BUSY, "the read must wait for the device");
        if (read_into_chunk(volume, call, request, reply, err) < 0)
            return err->code;
    }
    if (call->contiguous_bytes)
        follow_trail(volume, call);
    volume->meters->reads++;
    volume->meters->read_bytes += call->size;
    return 0;
}
