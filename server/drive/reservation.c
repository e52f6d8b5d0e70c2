#include "server/drive/reservation.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/log.h"
#include "tarn/base/text.h"

#define RESERVATIONS_MAX 16384
/* What is allocated ahead of a tail: at most this, and at most this part of the drive's free space. */
#define AHEAD_BYTES_MAX (64 * MIB)
#define AHEAD_SHARE 128

struct reserved_place {
    uint64_t segment, offset;
};

static struct slice key_of(const struct reserved_place *place)
{
    return slice_of(place, sizeof *place);
}

static struct reserved_place place_of(const struct reservation *reservation)
{
    return (struct reserved_place){reservation->segment->number, reservation->offset};
}

/* ---- Handing out ranges ---- */

/* Sets *spare_bytes to what would be left. */
static int check_room(struct volume *volume, uint64_t span, bool frees_space, uint64_t *spare_bytes,
                      struct error *err)
{
    struct disk_space space;

    if (volume_space(volume, frees_space, &space, err) < 0)
        return err->code;
    if (span > space.free_bytes)
        return error_set(err, ERR_NO_SPACE, "it is too full for a shard of %s", text_size(span).text);
    *spare_bytes = space.free_bytes - span;

    LOCK_SCOPE(&volume->lock);
    if (volume->reservations.count >= RESERVATIONS_MAX)
        return error_set(err, ERR_BUSY, "%d shards are being written to it", RESERVATIONS_MAX);
    return 0;
}

static bool is_shared(const struct volume *volume, const struct tail *tail)
{
    return tail == &volume->small_tail || tail == &volume->large_tail;
}

static void close_tail(struct volume *volume, struct tail *tail)
{
    if (!tail->segment)
        return;
    mutex_lock(&volume->lock);
    tail->segment->open = false;
    tail->segment->maybe_empty = true;
    mutex_unlock(&volume->lock);
    segment_put(volume, tail->segment);
    tail->segment = NULL;
}

/* False if the tail's segment cannot take it. An empty segment takes a shard of any size. */
static bool place_at_tail(struct volume *volume, struct tail *tail, struct reservation *reservation)
{
    LOCK_SCOPE(&volume->lock);
    uint64_t end = tail->offset + shard_span(reservation->data_bytes);
    struct segment *segment = tail->segment;

    if (!segment || !segment->open || (tail->offset > 0 && end > SEGMENT_BYTES))
        return false;
    reservation->segment = segment;
    reservation->offset = tail->offset;
    tail->offset = end;
    segment->is_private = !is_shared(volume, tail);
    segment->reservations++;
    segment->users++;

    struct reserved_place place = place_of(reservation);
    map_put(&volume->reservations, key_of(&place), reservation);
    return true;
}

static void note_failure(struct volume *volume)
{
    volume->meters->write_errors++;
    volume->meters->failures_in_a_row++;
    volume->meters->failed_ms = clock_monotonic_ms();
}

static int place(struct volume *volume, struct tail *tail, struct reservation *reservation, struct error *err)
{
    while (!place_at_tail(volume, tail, reservation)) {
        close_tail(volume, tail);
        *tail = (struct tail){0};
        if (segment_create(volume, &tail->segment, err) < 0) {
            note_failure(volume);
            return err->code;
        }
    }
    return 0;
}

/* In steps that double, so that the segment has few extents and a drive that is hardly used loses little. */
static void allocate_ahead(struct tail *tail, uint64_t spare_bytes)
{
    if (tail->offset <= tail->allocated)
        return;
    uint64_t ahead = MIN(MIN(tail->offset, AHEAD_BYTES_MAX), spare_bytes / AHEAD_SHARE);
    uint64_t end = tail->offset + ahead / SHARD_HEADER_BYTES * SHARD_HEADER_BYTES;

    disk_allocate_ahead(tail->segment->file, tail->allocated, end - tail->allocated);
    tail->allocated = end;
}

static struct tail *choose_tail(struct volume *volume, uint64_t data_bytes, bool in_pieces)
{
    if (data_bytes < LARGE_BYTES)
        return &volume->small_tail;
    if (data_bytes < LONG_BYTES || !in_pieces)
        return &volume->large_tail;

    LOCK_SCOPE(&volume->lock);
    for (struct tail *tail = volume->private_tails; tail < volume->private_tails + PRIVATE_TAILS_MAX; tail++)
        if (!tail->segment || tail->segment->reservations == 0)
            return tail;
    return &volume->large_tail;
}

int reservation_make(struct volume *volume, const uint8_t blob_id[16], uint64_t data_bytes, bool in_pieces,
                     bool frees_space, struct reservation **out, struct error *err)
{
    uint64_t span = shard_span(data_bytes), spare_bytes = 0;
    /* Held until the space is taken, so that two large shards cannot both count on it. */
    LOCK_SCOPE(data_bytes < LARGE_BYTES ? &volume->small_tail_lock : &volume->large_tails_lock);
    struct tail *tail = choose_tail(volume, data_bytes, in_pieces);

    if (check_room(volume, span, frees_space, &spare_bytes, err) < 0)
        return err->code;

    struct reservation *reservation = NEW(struct reservation);
    memcpy(reservation->blob_id, blob_id, sizeof reservation->blob_id);
    reservation->data_bytes = data_bytes;
    reservation->touched_ms = clock_monotonic_ms();
    reservation->writers = 1;
    if (place(volume, tail, reservation, err) < 0) {
        free(reservation);
        return err->code;
    }
    if (is_shared(volume, tail))
        allocate_ahead(tail, spare_bytes);
    if (in_pieces && disk_allocate(reservation->segment->file, reservation->offset, span, err) < 0) {
        mutex_lock(&volume->lock);
        reservation->writers--;
        reservation_drop(reservation);
        /* A want of space here says nothing about the shards that have theirs. */
        if (err->code != ERR_NO_SPACE)
            reservations_fail(volume, reservation->segment, err);
        mutex_unlock(&volume->lock);
        return err->code;
    }
    *out = reservation;
    return 0;
}

/* ---- Filling them ---- */

struct reservation *reservation_find(struct volume *volume, const struct shard_location *location)
{
    return map_get(&volume->reservations,
                   key_of(&(struct reserved_place){location->segment, location->offset}));
}

static int report_gone(const struct segment *segment, struct error *err)
{
    if (!segment || segment->failure.code == 0)
        return error_set(err, ERR_NOT_FOUND,
                         "the shard is not being written any more: it was abandoned or idle, or the drive "
                         "failed or restarted");
    *err = segment->failure;
    return err->code;
}

int reservation_find_live(struct volume *volume, const struct shard_location *location,
                          struct reservation **out, struct error *err)
{
    struct reservation *reservation = reservation_find(volume, location);

    if (!reservation || reservation->dropped)
        return report_gone(reservation ? reservation->segment : NULL, err);
    *out = reservation;
    return 0;
}

int reservation_note_written(struct reservation *reservation, struct extent extent, struct error *err)
{
    size_t kept = 0;

    if (reservation->dropped)
        return report_gone(reservation->segment, err);
    reservation->touched_ms = clock_monotonic_ms();
    if (extent.start == extent.end)
        return 0;
    for (size_t i = 0; i < reservation->extent_count; i++) {
        struct extent other = reservation->written[i];

        if (other.end < extent.start || other.start > extent.end)
            reservation->written[kept++] = other;
        else
            extent = (struct extent){MIN(extent.start, other.start), MAX(extent.end, other.end)};
    }
    if (kept == EXTENTS_MAX)
        return error_set(err, ERR_INVALID, "a shard's writes leave more than %d gaps", EXTENTS_MAX);
    reservation->written[kept] = extent;
    reservation->extent_count = kept + 1;
    return 0;
}

/* With no writer left the header is in place too, and no repeated call can outlast the sync. */
bool reservation_is_complete(const struct reservation *reservation)
{
    return reservation->writers == 0 && reservation->extent_count == 1 &&
           reservation->written[0].start == 0 && reservation->written[0].end == reservation->data_bytes;
}

/* ---- Ending them ---- */

void reservation_drop(struct reservation *reservation)
{
    struct error cause;

    reservation->dropped = true;
    if (!reservation->early_seal)
        return;
    report_gone(reservation->segment, &cause);
    job_finish(reservation->early_seal, &cause);
    reservation->early_seal = NULL;
}

void reservation_forget(struct volume *volume, struct reservation *reservation)
{
    struct reserved_place place = place_of(reservation);

    map_remove(&volume->reservations, key_of(&place));
    reservation->segment->reservations--;
    reservation->segment->users--;
    free(reservation);
}

static void drop_if_in_segment(struct slice key, void *value, void *segment)
{
    struct reservation *reservation = value;

    (void)key;
    if (reservation->segment == segment)
        reservation_drop(reservation);
}

void reservations_fail(struct volume *volume, struct segment *segment, const struct error *cause)
{
    note_failure(volume);
    if (segment->failure.code == 0)
        segment->failure = *cause;
    segment->open = false;
    map_each(&volume->reservations, drop_if_in_segment, segment);
}

struct reaping {
    int64_t now_ms;
    VECTOR(struct reservation *) ripe;
};

static void consider_reaping(struct slice key, void *value, void *context)
{
    struct reservation *reservation = value;
    struct reaping *reaping = context;

    (void)key;
    if (reservation->writers > 0)
        return;
    if (reaping->now_ms - reservation->touched_ms >= SHARD_IDLE_MS)
        reservation_drop(reservation);
    if (reservation->dropped) {
        reservation->writers++;
        *VECTOR_PUSH(&reaping->ripe) = reservation;
    }
}

void reservations_reap(struct volume *volume, struct job *job)
{
    struct reaping reaping = {.now_ms = clock_monotonic_ms()};

    mutex_lock(&volume->lock);
    map_each(&volume->reservations, consider_reaping, &reaping);
    mutex_unlock(&volume->lock);
    for (size_t i = 0; i < reaping.ripe.count; i++) {
        struct reservation *reservation = reaping.ripe.items[i];
        struct error err;

        if (segment_erase(volume, reservation->segment, reservation->offset, reservation->data_bytes, &err) <
            0)
            log_warning("drive %s: an unfinished shard stays in segment %" PRIu64 ": %s", volume->path,
                        reservation->segment->number, err.message);
        job_note_progress(job);

        LOCK_SCOPE(&volume->lock);
        reservation_forget(volume, reservation);
    }
    free((void *)reaping.ripe.items);
}

static void free_entry(struct slice key, void *value, void *context)
{
    (void)key;
    (void)context;
    free(value);
}

void reservations_release(struct volume *volume)
{
    map_each(&volume->reservations, free_entry, NULL);
    map_release(&volume->reservations);
}
