/* delete.c - deleting and abandoning shards. Neither syncs: a shard that a crash brings back is an orphan. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/drive/calls.h"
#include "server/drive/reservation.h"
#include "tarn/base/log.h"

struct doomed_shard {
    struct shard_ref shard;
    size_t position; /* in the call */
    enum shard_fate fate;
};

struct shard_deletion {
    struct volume_job base;
    int64_t deadline_ms;
    int64_t stop_ms; /* early enough to report how far it got */
    VECTOR(struct doomed_shard) doomed;
    struct arena layouts;
};

/* False if the shard is not being written. Otherwise the cleanup erases it, once its writers have left. */
static bool drop_if_reserved(struct volume *volume, const struct shard_ref *shard, enum shard_fate *fate)
{
    mutex_lock(&volume->lock);
    struct reservation *reservation = reservation_find(volume, &shard->location);
    bool reserved = reservation != NULL;
    bool matches = reserved && memcmp(reservation->blob_id, shard->blob_id, sizeof shard->blob_id) == 0;
    if (matches)
        reservation_drop(reservation);
    mutex_unlock(&volume->lock);

    if (matches)
        volume_request_cleanup(volume);
    if (reserved)
        *fate = matches ? SHARD_GONE : SHARD_FOREIGN;
    return reserved;
}

/* Sets *data_bytes if the shard that lies there is the one named, and may be erased. */
static int identify(struct volume *volume, struct segment *segment, const struct shard_ref *shard,
                    uint64_t *data_bytes, struct error *err)
{
    SCOPED(arena) arena = {0};
    uint64_t offset = shard->location.offset;
    struct header_block block;
    struct shard_header header;

    if (segment_read_header(volume, segment, offset, &block, err) < 0 ||
        header_block_open(&block, volume->key, segment->number, offset, &arena, &header, err) < 0) {
        *data_bytes = err->code == ERR_UNSUPPORTED ? 0 : segment_recognize(segment, shard);
        return *data_bytes > 0 ? 0 : err->code;
    }
    if (memcmp(header.layout.id, shard->blob_id, sizeof shard->blob_id) != 0)
        return error_set(err, ERR_CONFLICT, "the shard there is another blob's");
    if (header.unknown.critical || header.layout.unknown.critical || header.owner.unknown.critical)
        return error_set(err, ERR_UNSUPPORTED, "a newer tarn wrote the shard there");
    *data_bytes = header.data_bytes;
    return 0;
}

static int erase_if_same(struct volume *volume, struct segment *segment, const struct shard_ref *shard,
                         struct error *err)
{
    uint64_t data_bytes = 0;

    if (identify(volume, segment, shard, &data_bytes, err) < 0 ||
        segment_erase(volume, segment, shard->location.offset, data_bytes, err) < 0)
        return err->code;
    volume->meters->deletes++;
    return 0;
}

static enum shard_fate delete_shard(struct volume *volume, const struct shard_ref *shard)
{
    enum shard_fate fate = SHARD_REMAINS;
    struct segment *segment = NULL;
    struct error err;

    if (drop_if_reserved(volume, shard, &fate))
        return fate;

    int result = segment_get(volume, shard->location.segment, &segment, &err);
    if (result == 0) {
        result = erase_if_same(volume, segment, shard, &err);
        segment_put(volume, segment);
    }
    if (result == 0 || result == ERR_NOT_FOUND)
        return SHARD_GONE;
    log_warning("drive %s: cannot delete the shard at %" PRIu64 " of segment %" PRIu64 ": %s", volume->path,
                shard->location.offset, shard->location.segment, err.message);
    return result == ERR_CORRUPT || result == ERR_CONFLICT ? SHARD_FOREIGN : SHARD_REMAINS;
}

static int compare_places(const void *left, const void *right)
{
    const struct shard_location *a = &((const struct doomed_shard *)left)->shard.location;
    const struct shard_location *b = &((const struct doomed_shard *)right)->shard.location;

    if (a->segment != b->segment)
        return a->segment < b->segment ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static int run_deletion(struct job *job)
{
    struct shard_deletion *deletion = (struct shard_deletion *)job;
    struct doomed_shard *doomed = deletion->doomed.items;
    size_t count = deletion->doomed.count;

    qsort(doomed, count, sizeof *doomed, compare_places);
    for (size_t i = 0; i < count && clock_monotonic_ms() < deletion->stop_ms; i++) {
        if (i > 0 && doomed[i].shard.location.segment != doomed[i - 1].shard.location.segment)
            segments_tidy(deletion->base.volume);
        job_take_turn(job);
        doomed[i].fate = delete_shard(deletion->base.volume, &doomed[i].shard);
    }
    job_note_progress(job);
    segments_tidy(deletion->base.volume);
    return 0;
}

static void release_deletion(struct job *job)
{
    free(((struct shard_deletion *)job)->doomed.items);
    arena_release(&((struct shard_deletion *)job)->layouts);
    volume_job_release(job);
}

struct shard_deletion *deletion_start(struct volume *volume, uint32_t drive_id,
                                      const struct shard_ref *shards, size_t count, int64_t deadline_ms)
{
    struct shard_deletion *deletion =
        volume_job_new(volume, sizeof *deletion, run_deletion, release_deletion);
    struct error refusal;

    deletion->deadline_ms = deadline_ms;
    deletion->stop_ms = deadline_ms - (deadline_ms - clock_monotonic_ms()) / 4;
    for (size_t i = 0; i < count; i++) {
        struct doomed_shard doomed = {shards[i], i, SHARD_REMAINS};

        if (shards[i].location.drive != drive_id)
            continue;
        doomed.shard.layout = arena_copy(&deletion->layouts, shards[i].layout);
        *VECTOR_PUSH(&deletion->doomed) = doomed;
    }
    if (deletion->doomed.count > 0 && job_submit(&deletion->base.job, LANE_BACKGROUND, &refusal) == 0)
        return deletion;
    job_unref(&deletion->base.job);
    return NULL;
}

void deletion_finish(struct shard_deletion *deletion, enum shard_fate *fates)
{
    /* One drive that hangs must not cost the answers of the others. */
    int64_t until_ms = deletion->stop_ms + (deletion->deadline_ms - deletion->stop_ms) / 2;
    struct error unfinished;

    if (job_wait(&deletion->base.job, until_ms, &unfinished) == 0)
        for (size_t i = 0; i < deletion->doomed.count; i++)
            fates[deletion->doomed.items[i].position] = deletion->doomed.items[i].fate;
    job_unref(&deletion->base.job);
}

/* False if the attempt has no range yet, and then it will keep none. */
static bool find_attempt(struct volume *volume, uint64_t attempt, struct shard_location *location)
{
    LOCK_SCOPE(&volume->lock);

    return attempts_abandon(&volume->attempts, attempt, location);
}

int serve_abandon(struct volume *volume, const struct shard_call *call, const struct peer_request *request,
                  struct peer_reply *reply, struct error *err)
{
    struct shard_ref shard = {.location = call->location};
    enum shard_fate fate = SHARD_REMAINS;

    (void)reply;
    if (call->shards.count != 1)
        return error_set(err, ERR_INVALID, "a call to abandon a shard must name one shard");
    memcpy(shard.blob_id, call->shards.items[0].blob_id, sizeof shard.blob_id);
    if (call->attempt && !find_attempt(volume, call->attempt, &shard.location))
        return 0;
    if (!drop_if_reserved(volume, &shard, &fate)) {
        struct shard_deletion *deletion =
            deletion_start(volume, shard.location.drive, &shard, 1, request->deadline_ms);

        if (deletion)
            deletion_finish(deletion, &fate);
    }
    if (fate == SHARD_FOREIGN)
        return error_set(err, ERR_CONFLICT, "the shard there is not the one to abandon");
    return fate == SHARD_GONE ? 0 : error_set(err, ERR_UNAVAILABLE, "an abandoned shard could not be erased");
}
