/* suspect.c - A note's key is its queue, the blob's id and whether it is damaged, so a blob that is reported
 * again and again takes one note. */
#include "tarn/suspect.h"

#include <string.h>

#include "server/blob/filer.h"

#define SUSPECT_FORMAT "TSUS"
#define SUSPECT_VERSION 1

enum {
    SUSPECT_OWNER = 1,
    SUSPECT_UNRECOVERABLE,
};

struct suspect_key {
    uint8_t queue;
    uint8_t blob_id[16];
    uint8_t damaged;
};

static struct suspect_key key_of(enum suspect_queue queue, const struct suspect *suspect)
{
    struct suspect_key key = {.queue = (uint8_t)queue, .damaged = suspect->damaged};

    memcpy(key.blob_id, suspect->blob_id, sizeof key.blob_id);
    return key;
}

static void encode(const struct suspect *suspect, struct buffer *out)
{
    size_t sealed = field_begin_sealed(out, SUSPECT_FORMAT, SUSPECT_VERSION);
    size_t nested = field_begin_nested(out, SUSPECT_OWNER);

    blob_owner_encode(&suspect->owner, out);
    field_end_nested(out, nested);
    field_put_nonzero(out, SUSPECT_UNRECOVERABLE, suspect->unrecoverable);
    field_end_sealed(out, sealed);
}

int suspect_put(struct store *store, enum suspect_queue queue, const struct suspect *suspect,
                struct error *err)
{
    struct suspect_key key = key_of(queue, suspect);
    SCOPED(buffer) value = {0};

    encode(suspect, &value);
    return store_put_note(store, NOTES_REPAIR, slice_of(&key, sizeof key), buffer_slice(&value), false, err);
}

int suspect_remove(struct store *store, enum suspect_queue queue, const struct suspect *suspect,
                   struct error *err)
{
    struct suspect_key key = key_of(queue, suspect);

    return store_delete_note(store, NOTES_REPAIR, slice_of(&key, sizeof key), err);
}

bool suspect_is_queued(struct store *store, enum suspect_queue queue, const struct suspect *suspect)
{
    struct suspect_key key = key_of(queue, suspect);
    SCOPED(buffer) value = {0};
    struct error absent;

    return store_get_note(store, NOTES_REPAIR, slice_of(&key, sizeof key), &value, &absent) >= 0;
}

void suspects_add(struct releases *releases, const struct blob_owner *owner, const struct blob *blob,
                  bool damaged)
{
    struct suspect suspect = {.owner = *owner, .damaged = damaged};
    SCOPED(buffer) value = {0};

    memcpy(suspect.blob_id, blob->layout.id, sizeof suspect.blob_id);
    encode(&suspect, &value);

    struct suspect_key key = key_of(SUSPECTS_NEW, &suspect);
    filer_put(releases_filer(releases),
              &(struct note){.space = NOTES_REPAIR,
                             .key = slice_of(&key, sizeof key),
                             .value = buffer_slice(&value),
                             .choice = suspect.blob_id[0],
                             .loss = "a damaged blob is left to the next survey or scrub"});
}

static int decode(struct slice sealed, struct arena *arena, struct suspect *out, struct error *err)
{
    struct slice message;
    struct slice owner = {0};

    if (field_unseal(sealed, SUSPECT_FORMAT, SUSPECT_VERSION, &message, err) < 0)
        return err->code;

    struct field_reader in = field_read(message);
    while (field_next(&in))
        if (in.number == SUSPECT_OWNER)
            owner = field_bytes(&in);
        else if (in.number == SUSPECT_UNRECOVERABLE)
            out->unrecoverable = field_at_most(&in, 1);
    if (field_finish(&in, "a damaged blob's note", err) < 0)
        return err->code;
    return blob_owner_decode(owner, arena, &out->owner, err);
}

struct suspect_scan {
    uint8_t queue;
    size_t limit;
    struct suspect_batch *batch;
};

static bool collect(struct slice key, struct slice value, void *context)
{
    struct suspect_scan *scan = context;
    struct suspect_batch *batch = scan->batch;
    struct suspect_key parts;
    struct error err;

    if (key.size == 0 || key.data[0] != scan->queue)
        return false;
    if (key.size != sizeof parts)
        return true;
    memcpy(&parts, key.data, sizeof parts);

    struct suspect suspect = {.damaged = parts.damaged != 0};
    memcpy(suspect.blob_id, parts.blob_id, sizeof suspect.blob_id);
    if (decode(arena_copy(&batch->arena, value), &batch->arena, &suspect, &err) == 0)
        *ARENA_PUSH(&batch->arena, &batch->suspects) = suspect;
    /* With the copy's closing NUL, it is the first key after this one. */
    batch->next = slice_of(arena_copy(&batch->arena, key).data, key.size + 1);
    return batch->suspects.count < scan->limit;
}

int suspects_read(struct store *store, enum suspect_queue queue, size_t limit, struct suspect_batch *batch,
                  struct error *err)
{
    SCOPED(suspect_batch) earlier = *batch;
    struct suspect_scan scan = {(uint8_t)queue, limit, batch};
    struct slice from = earlier.next.size > 0 ? earlier.next : slice_of(&scan.queue, 1);

    *batch = (struct suspect_batch){0};
    return store_scan_notes(store, NOTES_REPAIR, from, collect, &scan, err);
}

void suspect_batch_release(struct suspect_batch *batch)
{
    arena_release(&batch->arena);
}
