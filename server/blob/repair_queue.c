/* repair_queue.c - A note's key is its queue, the blob's id and whether it is damaged, so a blob that is
 * reported again and again takes one note. */
#include "tarn/repair_queue.h"

#include <string.h>

#include "server/blob/filer.h"

static const struct field entry_fields[] = {
    FIELD(1, repair_entry, owner, .schema = &blob_owner_schema, .always = true),
    FIELD(2, repair_entry, unrecoverable),
};
static SCHEMA(entry_schema, repair_entry, entry_fields, "an entry of the repair queue", .format = "TSUS");

struct entry_key {
    uint8_t queue;
    uint8_t blob_id[16];
    uint8_t damaged;
};

static struct entry_key key_of(enum repair_queue queue, const struct repair_entry *entry)
{
    struct entry_key key = {.queue = (uint8_t)queue, .damaged = entry->damaged};

    memcpy(key.blob_id, entry->blob_id, sizeof key.blob_id);
    return key;
}

int repair_queue_put(struct store *store, enum repair_queue queue, const struct repair_entry *entry,
                     struct error *err)
{
    struct entry_key key = key_of(queue, entry);
    SCOPED(buffer) value = {0};

    schema_encode(&entry_schema, entry, &value);
    return store_put_note(store, NOTES_REPAIR, slice_of(&key, sizeof key), buffer_slice(&value), false, err);
}

int repair_queue_remove(struct store *store, enum repair_queue queue, const struct repair_entry *entry,
                        struct error *err)
{
    struct entry_key key = key_of(queue, entry);

    return store_delete_note(store, NOTES_REPAIR, slice_of(&key, sizeof key), err);
}

bool repair_queue_has(struct store *store, enum repair_queue queue, const struct repair_entry *entry)
{
    struct entry_key key = key_of(queue, entry);
    SCOPED(buffer) value = {0};
    struct error absent;

    return store_get_note(store, NOTES_REPAIR, slice_of(&key, sizeof key), &value, &absent) >= 0;
}

void repair_queue_add(struct gc_queue *gc_queue, const struct blob_owner *owner, const struct blob *blob,
                      bool damaged)
{
    struct repair_entry entry = {.owner = *owner, .damaged = damaged};
    SCOPED(buffer) value = {0};

    memcpy(entry.blob_id, blob->layout.id, sizeof entry.blob_id);
    schema_encode(&entry_schema, &entry, &value);

    struct entry_key key = key_of(REPAIR_QUEUE_NEW, &entry);
    filer_put(gc_queue_filer(gc_queue),
              &(struct note){.space = NOTES_REPAIR,
                             .key = slice_of(&key, sizeof key),
                             .value = buffer_slice(&value),
                             .choice = entry.blob_id[0],
                             .loss = "a damaged blob is left to the next survey or scrub"});
}

struct entry_scan {
    uint8_t queue;
    size_t limit;
    struct repair_batch *batch;
};

static bool collect(struct slice key, struct slice value, void *context)
{
    struct entry_scan *scan = context;
    struct repair_batch *batch = scan->batch;
    struct entry_key parts;
    struct error err;

    if (key.size == 0 || key.data[0] != scan->queue)
        return false;
    if (key.size != sizeof parts)
        return true;
    memcpy(&parts, key.data, sizeof parts);

    struct repair_entry entry;
    if (schema_decode(&entry_schema, arena_copy(&batch->arena, value), &batch->arena, &entry, &err) == 0) {
        entry.damaged = parts.damaged != 0;
        memcpy(entry.blob_id, parts.blob_id, sizeof entry.blob_id);
        *ARENA_PUSH(&batch->arena, &batch->entries) = entry;
    }
    /* With the copy's closing NUL, it is the first key after this one. */
    batch->next = slice_of(arena_copy(&batch->arena, key).data, key.size + 1);
    return batch->entries.count < scan->limit;
}

int repair_queue_read(struct store *store, enum repair_queue queue, size_t limit, struct repair_batch *batch,
                      struct error *err)
{
    SCOPED(repair_batch) earlier = *batch;
    struct entry_scan scan = {(uint8_t)queue, limit, batch};
    struct slice from = earlier.next.size > 0 ? earlier.next : slice_of(&scan.queue, 1);

    *batch = (struct repair_batch){0};
    return store_scan_notes(store, NOTES_REPAIR, from, collect, &scan, err);
}

void repair_batch_release(struct repair_batch *batch)
{
    arena_release(&batch->arena);
}
