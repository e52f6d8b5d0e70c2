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

#define CANDIDATE_FORMAT "TLED"
#define CANDIDATE_VERSION 1

enum {
    CANDIDATE_OWNER = 1,
    CANDIDATE_BLOB_ID,
    CANDIDATE_SHARD, /* repeated: varints of drive, segment and offset */
    CANDIDATE_FENCE,
    CANDIDATE_RELEASED,
    CANDIDATE_PROVEN_RUN,
    CANDIDATE_PROVEN_AT,
    CANDIDATE_LAYOUT,
    CANDIDATE_PROVEN_REVISION,
};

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

static void candidate_encode(const struct gc_candidate *candidate, struct buffer *out)
{
    size_t sealed = field_begin_sealed(out, CANDIDATE_FORMAT, CANDIDATE_VERSION);
    size_t mark = field_begin_nested(out, CANDIDATE_OWNER);

    schema_encode(&blob_owner_schema, &candidate->owner, out);
    field_end_nested(out, mark);
    field_put_bytes(out, CANDIDATE_BLOB_ID, slice_of(candidate->blob_id, sizeof candidate->blob_id));
    for (size_t i = 0; i < candidate->shards.count; i++) {
        mark = field_begin_nested(out, CANDIDATE_SHARD);
        varint_put(out, candidate->shards.items[i].drive);
        varint_put(out, candidate->shards.items[i].segment);
        varint_put(out, candidate->shards.items[i].offset);
        field_end_nested(out, mark);
    }
    field_put_nonzero(out, CANDIDATE_FENCE, candidate->fence_us);
    field_put_nonzero(out, CANDIDATE_RELEASED, (uint64_t)candidate->released_us);
    field_put_nonzero(out, CANDIDATE_PROVEN_RUN, candidate->proven_run);
    field_put_nonzero(out, CANDIDATE_PROVEN_AT, (uint64_t)candidate->proven_ms);
    field_put_nonempty(out, CANDIDATE_LAYOUT, candidate->layout);
    field_put_nonzero(out, CANDIDATE_PROVEN_REVISION, candidate->proven_revision);
    buffer_add(out, candidate->unknown.raw);
    field_end_sealed(out, sealed);
}

static void take_location(struct field_reader *in, struct shard_location *out)
{
    struct slice rest = field_bytes(in);
    uint64_t drive = 0;

    if (!varint_take(&rest, &drive) || drive > UINT32_MAX || !varint_take(&rest, &out->segment) ||
        !varint_take(&rest, &out->offset))
        in->damaged = true;
    out->drive = (uint32_t)drive;
}

static int candidate_decode(struct slice sealed, struct arena *arena, struct gc_candidate *candidate,
                            struct error *err)
{
    struct slice message = {0};
    struct slice owner = {0};

    if (field_unseal(sealed, CANDIDATE_FORMAT, CANDIDATE_VERSION, &message, err) < 0)
        return err->code;

    struct field_reader in = field_read(message);
    while (field_next(&in))
        switch (in.number) {
        case CANDIDATE_OWNER:
            owner = field_bytes(&in);
            break;
        case CANDIDATE_BLOB_ID:
            field_fixed(&in, candidate->blob_id, sizeof candidate->blob_id);
            break;
        case CANDIDATE_LAYOUT:
            candidate->layout = field_bytes(&in);
            break;
        case CANDIDATE_SHARD:
            take_location(&in, ARENA_PUSH(arena, &candidate->shards));
            break;
        case CANDIDATE_FENCE:
            candidate->fence_us = field_at_most(&in, INT64_MAX);
            break;
        case CANDIDATE_RELEASED:
            candidate->released_us = (int64_t)field_at_most(&in, INT64_MAX);
            break;
        case CANDIDATE_PROVEN_RUN:
            candidate->proven_run = field_u64(&in);
            break;
        case CANDIDATE_PROVEN_AT:
            candidate->proven_ms = (int64_t)field_at_most(&in, INT64_MAX);
            break;
        case CANDIDATE_PROVEN_REVISION:
            candidate->proven_revision = field_u64(&in);
            break;
        default:
            field_keep(&in, arena, &candidate->unknown);
        }
    if (field_finish(&in, "a released blob's note", err) < 0 ||
        schema_decode(&blob_owner_schema, owner, arena, &candidate->owner, err) < 0)
        return err->code;
    if (candidate->unknown.critical || candidate->owner.unknown.critical)
        return error_set(err, ERR_UNSUPPORTED, "a newer tarn released this blob");
    return 0;
}

static int candidate_put(struct store *store, const struct gc_candidate *candidate, int64_t queued_us,
                         struct error *err)
{
    struct candidate_key key = key_at(queued_us, candidate->serial);
    SCOPED(buffer) value = {0};

    candidate_encode(candidate, &value);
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
    struct error err;

    if (key.size != sizeof(struct candidate_key))
        return true;

    struct gc_candidate candidate = {.queued_us = (int64_t)load_be64(key.data),
                                     .serial = load_be64(key.data + 8)};
    if (candidate.queued_us > scan->until_us)
        return false;
    /* One that cannot be read stays where it is, for a version that can. */
    if (candidate_decode(arena_copy(arena, value), arena, &candidate, &err) < 0)
        log_debug("reclaim skips a note: %s", err.message);
    else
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
        key_at(MAX(candidate->released_us, (int64_t)candidate->fence_us), candidate->serial);
    SCOPED(buffer) value = {0};

    candidate_encode(candidate, &value);
    filer_put(gc_queue->filer,
              &(struct note){.space = NOTES_RECLAIM,
                             .key = slice_of(&key, sizeof key),
                             .value = buffer_slice(&value),
                             .choice = candidate->serial,
                             .loss = "the shards of a released blob stay on the drives as orphans"});
}

void gc_queue_add(struct gc_queue *gc_queue, const struct blob_owner *owner, const struct blob *blob,
                  uint64_t fence_us)
{
    struct shard_location shards[PROFILE_SHARDS_MAX];
    SCOPED(buffer) layout = {0};

    if (blob->unknown.critical || blob->layout.unknown.critical)
        return;
    schema_encode(&blob_layout_schema, &blob->layout, &layout);

    struct gc_candidate candidate = {.owner = *owner,
                                     .layout = buffer_slice(&layout),
                                     .shards.items = shards,
                                     .fence_us = fence_us,
                                     .released_us = clock_wall_us(),
                                     .serial = gc_queue->next_serial++};
    memcpy(candidate.blob_id, blob->layout.id, sizeof candidate.blob_id);
    for (uint32_t i = 0; i < blob_width(blob); i++)
        if (blob->shards[i].drive != 0)
            shards[candidate.shards.count++] = blob->shards[i];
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
