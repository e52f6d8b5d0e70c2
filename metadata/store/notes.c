/* notes.c - what a store keeps for this node alone. */
#include "metadata/store/store_private.h"

/* A scan copies this much at a time, so that its visitor may take long, and may use the store. */
#define BATCH_NOTES_MAX 128
#define BATCH_BYTES_MAX MIB
#define STATE_VERSION 1

static void add_note_key(struct buffer *out, uint8_t space, struct slice key)
{
    buffer_add_byte(out, space);
    buffer_add(out, key);
}

int note_load(struct kv *kv, uint8_t space, struct slice key, struct buffer *out, struct error *err)
{
    SCOPED(buffer) full_key = {0};

    add_note_key(&full_key, space, key);
    return kv_get(kv, KV_NOTES, buffer_slice(&full_key), out, err);
}

void batch_write_note(struct kv_batch *batch, uint8_t space, struct slice key, const struct slice *value)
{
    SCOPED(buffer) full_key = {0};

    add_note_key(&full_key, space, key);
    if (value)
        kv_batch_put(batch, KV_NOTES, buffer_slice(&full_key), *value);
    else
        kv_batch_delete(batch, KV_NOTES, buffer_slice(&full_key));
}

/* ---- The store's own state: a sealed note under the name of each format ---- */

int store_load_state(struct kv *kv, const char *format, struct buffer *sealed, struct slice *message,
                     struct error *err)
{
    int found = note_load(kv, SPACE_STATE, slice_from(format), sealed, err);

    *message = (struct slice){0};
    return found <= 0 ? found : field_unseal(buffer_slice(sealed), format, STATE_VERSION, message, err);
}

void store_put_state(struct kv_batch *batch, const char *format, struct slice message)
{
    SCOPED(buffer) sealed = {0};
    size_t start = field_begin_sealed(&sealed, format, STATE_VERSION);

    buffer_add(&sealed, message);
    field_end_sealed(&sealed, start);
    struct slice value = buffer_slice(&sealed);
    batch_write_note(batch, SPACE_STATE, slice_from(format), &value);
}

/* ---- Other folders' notes ---- */

static int write_note(struct store *store, enum note_space space, struct slice key, const struct slice *value,
                      bool sync, struct error *err)
{
    if (store_is_stalled(store))
        return error_set(err, ERR_BUSY, "writes to the store in '%s' have stalled", store->path);
    if (store_use(store, err) < 0)
        return err->code;
    struct kv_batch *batch = kv_batch_new(store->kv);
    batch_write_note(batch, (uint8_t)space, key, value);
    int status = store_commit(store, batch, sync, err);
    store_unuse(store);
    return status;
}

int store_put_note(struct store *store, enum note_space space, struct slice key, struct slice value,
                   bool sync, struct error *err)
{
    return write_note(store, space, key, &value, sync, err);
}

int store_delete_note(struct store *store, enum note_space space, struct slice key, struct error *err)
{
    return write_note(store, space, key, NULL, false, err);
}

int store_get_note(struct store *store, enum note_space space, struct slice key, struct buffer *out,
                   struct error *err)
{
    if (store_use(store, err) < 0)
        return err->code;
    int found = note_load(store->kv, (uint8_t)space, key, out, err);
    store_unuse(store);
    if (found == 0)
        return error_set(err, ERR_NOT_FOUND, "the store has no such note");
    return MIN(found, 0);
}

struct note_batch {
    struct arena arena;
    struct slice keys[BATCH_NOTES_MAX], values[BATCH_NOTES_MAX];
    size_t count, bytes;
    bool cut_short;
};

static void note_batch_release(struct note_batch *batch)
{
    arena_release(&batch->arena);
}

static bool copy_note(struct slice key, struct slice value, void *context)
{
    struct note_batch *batch = context;

    batch->keys[batch->count] = arena_copy(&batch->arena, key);
    batch->values[batch->count++] = arena_copy(&batch->arena, value);
    batch->bytes += key.size + value.size;
    batch->cut_short = batch->count == BATCH_NOTES_MAX || batch->bytes >= BATCH_BYTES_MAX;
    return !batch->cut_short;
}

int store_scan_notes(struct store *store, enum note_space space, struct slice from,
                     bool (*visit)(struct slice key, struct slice value, void *context), void *context,
                     struct error *err)
{
    SCOPED(buffer) position = {0};
    uint8_t end = (uint8_t)(space + 1);

    add_note_key(&position, (uint8_t)space, from);
    for (;;) {
        SCOPED(note_batch) batch = {0};

        if (store_use(store, err) < 0)
            return err->code;
        int status =
            kv_scan(store->kv, KV_NOTES, buffer_slice(&position), slice_of(&end, 1), copy_note, &batch, err);
        store_unuse(store);
        if (status < 0)
            return status;
        for (size_t i = 0; i < batch.count; i++)
            if (!visit(slice_skip(batch.keys[i], 1), batch.values[i], context))
                return 0;
        if (!batch.cut_short)
            return 0;
        position.size = 0;
        buffer_add(&position, batch.keys[batch.count - 1]);
        buffer_add_byte(&position, 0);
    }
}
