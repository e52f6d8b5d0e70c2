/* repair_queue.h - blobs that a read, a write or a scrub found wanting: notes in this node's stores, which
 * repair works off. Thread-safe. */
#ifndef TARN_REPAIR_QUEUE_H
#define TARN_REPAIR_QUEUE_H

#include "tarn/gc_queue.h"

/* The values are stored. */
enum repair_queue {
    REPAIR_QUEUE_NEW = 'N',
    REPAIR_QUEUE_STUCK = 'S', /* repair has tried, and failed */
};

struct repair_entry {
    struct blob_owner owner;
    uint8_t blob_id[16];
    bool damaged;       /* a shard that its record names is bad; otherwise the record itself lacks one */
    bool unrecoverable; /* as of the last try */
};

/* It neither syncs, fails nor hangs with a store: surveys and scrubs find again what is lost here. */
void repair_queue_add(struct gc_queue *gc_queue, const struct blob_owner *owner, const struct blob *blob,
                      bool damaged);

struct repair_batch {
    struct arena arena;
    VECTOR(struct repair_entry) entries;
    struct slice next; /* where the following batch starts; empty for the first */
};

/* Reads up to `limit` more entries, in place of those in the batch. They stay queued. */
int repair_queue_read(struct store *store, enum repair_queue queue, size_t limit, struct repair_batch *batch,
                      struct error *err) MUST_CHECK;
void repair_batch_release(struct repair_batch *batch);
bool repair_queue_has(struct store *store, enum repair_queue queue, const struct repair_entry *entry);
int repair_queue_put(struct store *store, enum repair_queue queue, const struct repair_entry *entry,
                     struct error *err) MUST_CHECK;
int repair_queue_remove(struct store *store, enum repair_queue queue, const struct repair_entry *entry,
                        struct error *err) MUST_CHECK;

#endif
