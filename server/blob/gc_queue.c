/* gc_queue.c - the queue of candidates: notes in this node's stores, keyed by time. */
#include "tarn/gc_queue.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "server/blob/filer.h"
#include "server/blob/read_pins.h"
#include "tarn/base/bytes.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"

struct gc_queue {
    struct filer *filer;
    struct pins *pins;
    atomic_ullong next_serial;
};

struct candidate_key {
    uint8_t bytes[16];
};

static struct candidate_key key_at(int64_t queued_us, uint64_t serial)
{
    struct candidate_key key;

    store_be64(key.bytes, (uint64_t)MAX(queued_us, 0));
    store_be64(key.bytes + 8, serial);
    return key;
}

static void encode_location(const void *member, struct buffer *out)
{
    const struct shard_location *location = member;

    varint_put(out, location->drive);
    varint_put(out, location->segment);
    varint_put(out, location->offset);
}

static bool decode_location(struct slice bytes, struct arena *arena, void *member)
{
    struct shard_location *location = member;
    uint64_t drive = 0;
    bool whole = varint_take(&bytes, &drive) && varint_take(&bytes, &location->segment) &&
                 varint_take(&bytes, &location->offset);

    (void)arena;
    location->drive = (uint32_t)drive;
    return whole && drive <= UINT32_MAX;
}

static int check_understood(const void *value, struct error *err)
{
    const struct gc_candidate *candidate = value;

    if (candidate->unknown.critical || candidate->owner.unknown.critical)
        return error_set(err, ERR_UNSUPPORTED, "a newer tarn queued this blob");
    return 0;
}

static const struct codec location_codec = {encode_location, decode_location};

static const struct field candidate_fields[] = {
    FIELD(1, gc_candidate, owner, .schema = &blob_owner_schema, .always = true),
    FIELD(2, gc_candidate, blob_id),
    REPEATED(3, gc_candidate, shards, .codec = &location_codec),
    FIELD(4, gc_candidate, expiry_us, .max = INT64_MAX),
    FIELD(5, gc_candidate, released_us, .max = INT64_MAX),
    FIELD(6, gc_candidate, proven_run),
    FIELD(7, gc_candidate, proven_ms, .max = INT64_MAX),
    FIELD(8, gc_candidate, layout),
    FIELD(9, gc_candidate, proven_revision),
    FIELD(10 | FIELD_CRITICAL, gc_candidate, is_referrer),
    FIELD(11, gc_candidate, kept),
};
static SCHEMA(candidate_schema, gc_candidate, candidate_fields, "a GC candidate", .format = "TLED",
              .unknown = KEPT_IN(gc_candidate, unknown), .check = check_understood);

static int candidate_put(struct store *store, const struct gc_candidate *candidate, int64_t queued_us,
                         struct error *err)
{
    struct candidate_key key = key_at(queued_us, candidate->serial);
    SCOPED(buffer) value = {0};

    schema_encode(&candidate_schema, candidate, &value);
    return store_put_note(store, NOTES_RECLAIM, slice_of(&key, sizeof key), buffer_slice(&value), false, err);
}

int gc_queue_remove(struct store *store, const struct gc_candidate *candidate, struct error *err)
{
    struct candidate_key key = key_at(candidate->queued_us, candidate->serial);

    return store_delete_note(store, NOTES_RECLAIM, slice_of(&key, sizeof key), err);
}

int gc_queue_postpone(struct store *store, const struct gc_candidate *candidate, int64_t queued_us,
                      struct error *err)
{
    if (candidate_put(store, candidate, MAX(queued_us, candidate->queued_us + 1), err) < 0)
        return err->code;
    return gc_queue_remove(store, candidate, err);
}

struct candidate_scan {
    int64_t until_us;
    size_t limit;
    struct gc_batch *batch;
};

static bool collect_candidate(struct slice key, struct slice value, void *context)
{
    struct candidate_scan *scan = context;
    struct arena *arena = &scan->batch->arena;
    struct gc_candidate candidate;
    struct error err;

    if (key.size != sizeof(struct candidate_key))
        return true;

    int64_t queued_us = (int64_t)load_be64(key.data);
    if (queued_us > scan->until_us)
        return false;
    /* One that cannot be read stays where it is, for a version that can. */
    if (schema_decode(&candidate_schema, arena_copy(arena, value), arena, &candidate, &err) < 0) {
        log_debug("the GC skips a candidate: %s", err.message);
        return true;
    }
    candidate.queued_us = queued_us;
    candidate.serial = load_be64(key.data + 8);
    *ARENA_PUSH(arena, &scan->batch->candidates) = candidate;
    return scan->batch->candidates.count < scan->limit;
}

int gc_queue_read(struct store *store, int64_t from_us, int64_t until_us, size_t limit, struct gc_batch *out,
                  struct error *err)
{
    struct candidate_key from = key_at(from_us, 0);
    struct candidate_scan scan = {until_us, limit, out};

    return store_scan_notes(store, NOTES_RECLAIM, slice_of(&from, sizeof from), collect_candidate, &scan,
                            err);
}

void gc_batch_release(struct gc_batch *batch)
{
    arena_release(&batch->arena);
}

static void file_candidate(struct gc_queue *gc_queue, const struct gc_candidate *candidate)
{
    struct candidate_key key =
        key_at(MAX(candidate->released_us, (int64_t)candidate->expiry_us), candidate->serial);
    SCOPED(buffer) value = {0};

    schema_encode(&candidate_schema, candidate, &value);
    filer_put(gc_queue->filer,
              &(struct note){.space = NOTES_RECLAIM,
                             .key = slice_of(&key, sizeof key),
                             .value = buffer_slice(&value),
                             /* One extent's referrers meet in one queue, and so in few rounds. */
                             .choice = candidate->is_referrer ? load_be64(candidate->owner.extent + 8)
                                                              : candidate->serial,
                             .loss = "the space of a deleted object stays in use until the next scrub"});
}

void gc_queue_add(struct gc_queue *gc_queue, const struct blob_owner *owner, const struct blob *blob,
                  uint64_t expiry_us)
{
    struct shard_location shards[PROFILE_SHARDS_MAX];
    SCOPED(buffer) layout = {0};

    if (blob->unknown.critical || blob->layout.unknown.critical)
        return;
    schema_encode(&blob_layout_schema, &blob->layout, &layout);

    struct gc_candidate candidate = {.owner = *owner,
                                     .layout = buffer_slice(&layout),
                                     .shards.items = shards,
                                     .expiry_us = expiry_us,
                                     .released_us = clock_wall_us(),
                                     .serial = gc_queue->next_serial++};
    memcpy(candidate.blob_id, blob->layout.id, sizeof candidate.blob_id);
    for (uint32_t i = 0; i < blob_width(blob); i++)
        if (blob->shards[i].drive != 0)
            shards[candidate.shards.count++] = blob->shards[i];
    file_candidate(gc_queue, &candidate);
}

void gc_queue_add_referrer(struct gc_queue *gc_queue, const uint8_t extent[16], uint64_t bucket,
                           struct slice key)
{
    struct gc_candidate candidate = {.owner = {.bucket = bucket, .key = key, .has_extent = true},
                                     .is_referrer = true,
                                     .released_us = clock_wall_us(),
                                     .serial = gc_queue->next_serial++};

    memcpy(candidate.owner.extent, extent, sizeof candidate.owner.extent);
    file_candidate(gc_queue, &candidate);
}

struct filer *gc_queue_filer(struct gc_queue *gc_queue)
{
    return gc_queue->filer;
}

struct read_pin *read_pin_take(struct gc_queue *gc_queue, uint64_t bucket, struct slice key)
{
    return pins_take(gc_queue->pins, bucket, key);
}

struct gc_queue *gc_queue_new(struct cluster *cluster)
{
    struct gc_queue *gc_queue = NEW(struct gc_queue);

    gc_queue->filer = filer_new(cluster);
    gc_queue->pins = pins_new(cluster_peers(cluster));
    atomic_init(&gc_queue->next_serial, random_u64());
    return gc_queue;
}

void gc_queue_free(struct gc_queue *gc_queue)
{
    if (!gc_queue)
        return;
    filer_free(gc_queue->filer);
    free(gc_queue->pins);
    free(gc_queue);
}
