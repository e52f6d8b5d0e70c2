/* write.c - shard writes. A sealing call parks its job with the segment once the whole shard is written. */
#include <string.h>

#include "server/drive/calls.h"
#include "server/drive/reservation.h"

struct write_job {
    struct volume_job base;
    struct slice data;
    struct chunk *data_owner;
    uint64_t data_offset;
    bool seal, background;

    /* Under the volume's lock. In a first call, the segment is 0 until the range is reserved. */
    struct shard_location location;
    bool deserted;

    /* A first call's. */
    bool first, frees_space;
    uint64_t attempt;
    uint8_t blob_id[16];
    uint64_t data_bytes;
    struct header_block header;
};

/* ---- On the worker ---- */

static int reserve(struct write_job *write, struct reservation **out, struct error *err)
{
    struct volume *volume = write->base.volume;
    bool in_pieces = write->data.size < write->data_bytes;

    if (reservation_make(volume, write->blob_id, write->data_bytes, in_pieces, write->frees_space, out, err) <
        0)
        return err->code;

    LOCK_SCOPE(&volume->lock);
    write->location.segment = (*out)->segment->number;
    write->location.offset = (*out)->offset;
    if (write->deserted || !attempts_note_place(&volume->attempts, write->attempt, &write->location))
        reservation_drop(*out);
    return 0;
}

static int join_writers(struct write_job *write, struct reservation **out, struct error *err)
{
    LOCK_SCOPE(&write->base.volume->lock);

    if (reservation_find_live(write->base.volume, &write->location, out, err) < 0)
        return err->code;
    if (write->data_offset + write->data.size > (*out)->data_bytes)
        return error_set(err, ERR_INVALID, "a write runs past the end of its shard");
    (*out)->writers++;
    return 0;
}

static int write_bytes(struct write_job *write, const struct reservation *reservation, struct error *err)
{
    const struct segment *segment = reservation->segment;
    uint64_t data_at = reservation->offset + SHARD_HEADER_BYTES + write->data_offset;
    struct slice header = slice_of(write->header.bytes, sizeof write->header.bytes);

    if (write->first) {
        if (header_block_sign(&write->header, write->base.volume->key, segment->number, reservation->offset,
                              err) < 0)
            return err->code;
        if (write->data_offset == 0)
            return disk_write(segment->file, reservation->offset, header, write->data, err);
        if (disk_write(segment->file, reservation->offset, header, SLICE(""), err) < 0)
            return err->code;
    }
    return disk_write(segment->file, data_at, write->data, SLICE(""), err);
}

static bool has_drive_to_itself(const struct write_job *write)
{
    struct volume *volume = write->base.volume;

    if (write->background || queue_status(volume->queue).jobs > 1)
        return false;
    LOCK_SCOPE(&volume->lock);
    return volume->reservations.count == 1;
}

/* Spreads a large shard's I/O over its upload, a run at a time: other work comes in between, so each start
 * costs a seek. With no other work each piece starts at once, and little is left for the sync. The last page
 * is left, as the next piece may share it. */
static void start_write_back(const struct write_job *write, const struct reservation *reservation)
{
    uint64_t data_at = reservation->offset + SHARD_HEADER_BYTES;
    uint64_t from = write->data_offset / RUN_BYTES * RUN_BYTES;
    uint64_t written = write->data_offset + write->data.size;
    uint64_t to = has_drive_to_itself(write) ? written : written / RUN_BYTES * RUN_BYTES;
    uint64_t start = from == 0 ? reservation->offset : data_at + from;
    uint64_t end = (data_at + to) / SHARD_HEADER_BYTES * SHARD_HEADER_BYTES;

    if (!write->seal && to > from && end > start)
        disk_start_write_back(reservation->segment->file, start, end - start);
}

static bool is_private(struct volume *volume, const struct segment *segment)
{
    LOCK_SCOPE(&volume->lock);

    return segment->is_private;
}

/* Beside clients, a background shard goes to the device in turns, so that its sync has little left to do.
 * Only in a private segment: waiting takes the error that another shard's sync would have to report. */
static int write_back(struct write_job *write, const struct reservation *reservation, struct error *err)
{
    struct volume *volume = write->base.volume;
    uint64_t at = reservation->offset + SHARD_HEADER_BYTES + write->data_offset;
    uint64_t end = (at + write->data.size) / SHARD_HEADER_BYTES * SHARD_HEADER_BYTES;

    if (!write->background || !queue_has_clients(volume->queue) ||
        !is_private(volume, reservation->segment)) {
        start_write_back(write, reservation);
        return 0;
    }
    at = write->first ? reservation->offset : at / SHARD_HEADER_BYTES * SHARD_HEADER_BYTES;
    for (uint64_t size = 0; at < end; at += size) {
        size = job_take_turn(&write->base.job);
        size = MIN(size, end - at);
        if (disk_write_back(reservation->segment->file, at, size, err) < 0)
            return err->code;
    }
    return 0;
}

/* Ends the job's time as a writer, and hands a shard that is whole and sealed to the next sync. */
static int leave_writers(struct write_job *write, struct reservation *reservation, struct error *err)
{
    struct volume *volume = write->base.volume;
    struct extent extent = {write->data_offset, write->data_offset + write->data.size};
    LOCK_SCOPE(&volume->lock);

    reservation->writers--;
    /* A failed write has dropped the reservation, and ends here. */
    if (reservation_note_written(reservation, extent, err) < 0)
        return err->code;
    if (write->seal) {
        if (reservation->early_seal)
            return error_set(err, ERR_CONFLICT, "a shard was sealed twice");
        job_ref(&write->base.job);
        reservation->early_seal = &write->base.job;
    }
    if (reservation->early_seal && reservation_is_complete(reservation)) {
        segment_await_sync(volume, reservation->segment, reservation->early_seal);
        reservation->early_seal = NULL;
    }
    return write->seal ? JOB_PARKED : 0;
}

static int run_write(struct job *job)
{
    struct write_job *write = (struct write_job *)job;
    struct volume *volume = write->base.volume;
    struct reservation *reservation = NULL;
    struct error *err = &job->error;

    if (write->background)
        job_take_turn(job);
    if ((write->first ? reserve(write, &reservation, err) : join_writers(write, &reservation, err)) < 0)
        return err->code;

    int64_t started_us = clock_monotonic_us();
    if (write_bytes(write, reservation, err) < 0) {
        segment_fail(volume, reservation->segment, err);
    } else {
        stopwatch_stop(&volume->meters->stopwatches[GAUGE_WRITE], started_us);
        volume->meters->writes++;
        volume->meters->written_bytes += write->data.size;
        backlog_add(&volume->meters->backlog, write->data.size);
        if (write_back(write, reservation, err) < 0)
            segment_fail(volume, reservation->segment, err);
    }
    chunk_unref(write->data_owner);
    write->data_owner = NULL;

    int result = leave_writers(write, reservation, err);
    if (result < 0)
        volume_request_cleanup(volume);
    return result;
}

static void release_write(struct job *job)
{
    chunk_unref(((struct write_job *)job)->data_owner);
    volume_job_release(job);
}

/* ---- On the caller's thread ---- */

static int prepare_first_call(struct write_job *write, struct slice encoded, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct shard_header header;

    write->location = (struct shard_location){.drive = write->location.drive};
    if (schema_decode(&shard_header_schema, encoded, &arena, &header, err) < 0 ||
        header_block_fill(&write->header, encoded, err) < 0)
        return err->code;
    if (write->data_offset + write->data.size > header.data_bytes)
        return error_set(err, ERR_INVALID, "a write runs past the end of its shard");
    if (write->seal && write->data.size < header.data_bytes)
        return error_set(err, ERR_INVALID, "a first call that seals must carry the whole shard");
    write->first = true;
    write->data_bytes = header.data_bytes;
    memcpy(write->blob_id, header.layout.id, sizeof write->blob_id);
    return 0;
}

/* The moment of acknowledgement: until here an error in the segment, or an abandon, still fails the shard. */
static int acknowledge(struct write_job *write, struct error *err)
{
    struct volume *volume = write->base.volume;
    struct reservation *reservation = NULL;
    LOCK_SCOPE(&volume->lock);

    if (reservation_find_live(volume, &write->location, &reservation, err) < 0)
        return err->code;
    if (reservation->writers > 0 || reservation->early_seal)
        return error_set(err, ERR_CONFLICT, "a shard was written to after its seal");
    reservation_forget(volume, reservation);
    return 0;
}

static void give_up(struct write_job *write)
{
    struct volume *volume = write->base.volume;

    mutex_lock(&volume->lock);
    struct reservation *reservation = reservation_find(volume, &write->location);
    write->deserted = true;
    if (reservation)
        reservation_drop(reservation);
    mutex_unlock(&volume->lock);
    volume_request_cleanup(volume);
}

/* A refusal by the queue has done nothing, and leaves the reservation for the next try. */
static int carry_out(struct write_job *write, int64_t deadline_ms, struct error *err)
{
    if (!write->background)
        queue_note_client(write->base.volume->queue);
    if (job_submit(&write->base.job, write->background ? LANE_BACKGROUND_DATA : LANE_WRITE, err) < 0)
        return err->code;
    if (job_wait(&write->base.job, deadline_ms, err) == 0 && (!write->seal || acknowledge(write, err) == 0))
        return 0;
    give_up(write);
    return err->code;
}

int serve_write(struct volume *volume, const struct shard_call *call, const struct peer_request *request,
                struct peer_reply *reply, struct error *err)
{
    struct write_job *write = volume_job_new(volume, sizeof *write, run_write, release_write);

    write->location = call->location;
    write->data = request->bulk;
    write->data_owner = request->bulk.size > 0 ? chunk_ref(request->bulk_owner) : NULL;
    write->data_offset = call->offset;
    write->seal = call->seal;
    write->background = call->background;
    write->attempt = call->attempt;
    write->frees_space = call->frees_space;

    int result = call->header.size > 0 ? prepare_first_call(write, call->header, err) : 0;
    if (result == 0)
        result = carry_out(write, request->deadline_ms, err);
    if (result == 0)
        schema_encode(&shard_location_schema, &write->location, &reply->head);
    job_unref(&write->base.job);
    return result;
}
