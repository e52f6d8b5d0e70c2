/* release.c - the queue of leads: notes in this node's stores, keyed by time. */
#include "tarn/release.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "server/blob/filer.h"
#include "server/blob/release_pins.h"
#include "tarn/base/bytes.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"

#define LEAD_FORMAT "TLED"
#define LEAD_VERSION 1

enum {
    LEAD_OWNER = 1,
    LEAD_BLOB_ID,
    LEAD_SHARD, /* repeated: varints of drive, segment and offset */
    LEAD_FENCE,
    LEAD_RELEASED,
    LEAD_PROVEN_RUN,
    LEAD_PROVEN_AT,
    LEAD_LAYOUT,
    LEAD_PROVEN_REVISION,
};

struct releases {
    struct filer *filer;
    struct pins *pins;
    atomic_ullong next_serial;
};

struct lead_key {
    uint8_t bytes[16];
};

static struct lead_key key_at(int64_t queued_us, uint64_t serial)
{
    struct lead_key key;

    store_be64(key.bytes, (uint64_t)MAX(queued_us, 0));
    store_be64(key.bytes + 8, serial);
    return key;
}

static void lead_encode(const struct lead *lead, struct buffer *out)
{
    size_t sealed = field_begin_sealed(out, LEAD_FORMAT, LEAD_VERSION);
    size_t mark = field_begin_nested(out, LEAD_OWNER);

    blob_owner_encode(&lead->owner, out);
    field_end_nested(out, mark);
    field_put_bytes(out, LEAD_BLOB_ID, slice_of(lead->blob_id, sizeof lead->blob_id));
    for (size_t i = 0; i < lead->shards.count; i++) {
        mark = field_begin_nested(out, LEAD_SHARD);
        varint_put(out, lead->shards.items[i].drive);
        varint_put(out, lead->shards.items[i].segment);
        varint_put(out, lead->shards.items[i].offset);
        field_end_nested(out, mark);
    }
    field_put_nonzero(out, LEAD_FENCE, lead->fence_us);
    field_put_nonzero(out, LEAD_RELEASED, (uint64_t)lead->released_us);
    field_put_nonzero(out, LEAD_PROVEN_RUN, lead->proven_run);
    field_put_nonzero(out, LEAD_PROVEN_AT, (uint64_t)lead->proven_ms);
    field_put_nonempty(out, LEAD_LAYOUT, lead->layout);
    field_put_nonzero(out, LEAD_PROVEN_REVISION, lead->proven_revision);
    buffer_add(out, lead->unknown.raw);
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

static int lead_decode(struct slice sealed, struct arena *arena, struct lead *lead, struct error *err)
{
    struct slice message = {0};
    struct slice owner = {0};

    if (field_unseal(sealed, LEAD_FORMAT, LEAD_VERSION, &message, err) < 0)
        return err->code;

    struct field_reader in = field_read(message);
    while (field_next(&in))
        switch (in.number) {
        case LEAD_OWNER:
            owner = field_bytes(&in);
            break;
        case LEAD_BLOB_ID:
            field_fixed(&in, lead->blob_id, sizeof lead->blob_id);
            break;
        case LEAD_LAYOUT:
            lead->layout = field_bytes(&in);
            break;
        case LEAD_SHARD:
            take_location(&in, ARENA_PUSH(arena, &lead->shards));
            break;
        case LEAD_FENCE:
            lead->fence_us = field_at_most(&in, INT64_MAX);
            break;
        case LEAD_RELEASED:
            lead->released_us = (int64_t)field_at_most(&in, INT64_MAX);
            break;
        case LEAD_PROVEN_RUN:
            lead->proven_run = field_u64(&in);
            break;
        case LEAD_PROVEN_AT:
            lead->proven_ms = (int64_t)field_at_most(&in, INT64_MAX);
            break;
        case LEAD_PROVEN_REVISION:
            lead->proven_revision = field_u64(&in);
            break;
        default:
            field_keep(&in, arena, &lead->unknown);
        }
    if (field_finish(&in, "a released blob's note", err) < 0 ||
        blob_owner_decode(owner, arena, &lead->owner, err) < 0)
        return err->code;
    if (lead->unknown.critical || lead->owner.unknown.critical)
        return error_set(err, ERR_UNSUPPORTED, "a newer tarn released this blob");
    return 0;
}

static int lead_put(struct store *store, const struct lead *lead, int64_t queued_us, struct error *err)
{
    struct lead_key key = key_at(queued_us, lead->serial);
    SCOPED(buffer) value = {0};

    lead_encode(lead, &value);
    return store_put_note(store, NOTES_RECLAIM, slice_of(&key, sizeof key), buffer_slice(&value), false, err);
}

int lead_remove(struct store *store, const struct lead *lead, struct error *err)
{
    struct lead_key key = key_at(lead->queued_us, lead->serial);

    return store_delete_note(store, NOTES_RECLAIM, slice_of(&key, sizeof key), err);
}

int lead_postpone(struct store *store, const struct lead *lead, int64_t queued_us, struct error *err)
{
    if (lead_put(store, lead, MAX(queued_us, lead->queued_us + 1), err) < 0)
        return err->code;
    return lead_remove(store, lead, err);
}

struct lead_scan {
    int64_t until_us;
    size_t limit;
    struct lead_batch *batch;
};

static bool collect_lead(struct slice key, struct slice value, void *context)
{
    struct lead_scan *scan = context;
    struct arena *arena = &scan->batch->arena;
    struct error err;

    if (key.size != sizeof(struct lead_key))
        return true;

    struct lead lead = {.queued_us = (int64_t)load_be64(key.data), .serial = load_be64(key.data + 8)};
    if (lead.queued_us > scan->until_us)
        return false;
    /* One that cannot be read stays where it is, for a version that can. */
    if (lead_decode(arena_copy(arena, value), arena, &lead, &err) < 0)
        log_debug("reclaim skips a note: %s", err.message);
    else
        *ARENA_PUSH(arena, &scan->batch->leads) = lead;
    return scan->batch->leads.count < scan->limit;
}

int leads_read(struct store *store, int64_t from_us, int64_t until_us, size_t limit, struct lead_batch *out,
               struct error *err)
{
    struct lead_key from = key_at(from_us, 0);
    struct lead_scan scan = {until_us, limit, out};

    return store_scan_notes(store, NOTES_RECLAIM, slice_of(&from, sizeof from), collect_lead, &scan, err);
}

void lead_batch_release(struct lead_batch *batch)
{
    arena_release(&batch->arena);
}

static void file_lead(struct releases *releases, const struct lead *lead)
{
    struct lead_key key = key_at(MAX(lead->released_us, (int64_t)lead->fence_us), lead->serial);
    SCOPED(buffer) value = {0};

    lead_encode(lead, &value);
    filer_put(releases->filer,
              &(struct note){.space = NOTES_RECLAIM,
                             .key = slice_of(&key, sizeof key),
                             .value = buffer_slice(&value),
                             .choice = lead->serial,
                             .loss = "the shards of a released blob stay on the drives as orphans"});
}

void releases_add(struct releases *releases, const struct blob_owner *owner, const struct blob *blob,
                  uint64_t fence_us)
{
    struct shard_location shards[PROFILE_SHARDS_MAX];
    SCOPED(buffer) layout = {0};

    if (blob->unknown.critical || blob->layout.unknown.critical)
        return;
    blob_layout_encode(&blob->layout, &layout);

    struct lead lead = {.owner = *owner,
                        .layout = buffer_slice(&layout),
                        .shards.items = shards,
                        .fence_us = fence_us,
                        .released_us = clock_wall_us(),
                        .serial = releases->next_serial++};
    memcpy(lead.blob_id, blob->layout.id, sizeof lead.blob_id);
    for (uint32_t i = 0; i < blob_width(blob); i++)
        if (blob->shards[i].drive != 0)
            shards[lead.shards.count++] = blob->shards[i];
    file_lead(releases, &lead);
}

struct filer *releases_filer(struct releases *releases)
{
    return releases->filer;
}

struct read_pin *read_pin_take(struct releases *releases, uint64_t bucket, struct slice key)
{
    return pins_take(releases->pins, bucket, key);
}

struct releases *releases_new(struct cluster *cluster)
{
    struct releases *releases = NEW(struct releases);

    releases->filer = filer_new(cluster);
    releases->pins = pins_new(cluster_peers(cluster));
    atomic_init(&releases->next_serial, random_u64());
    return releases;
}

void releases_free(struct releases *releases)
{
    if (!releases)
        return;
    filer_free(releases->filer);
    free(releases->pins);
    free(releases);
}
