/* suspect.h - blobs that a read, a write or a scrub found wanting: notes in this node's stores, which repair
 * works off. Thread-safe. */
#ifndef TARN_SUSPECT_H
#define TARN_SUSPECT_H

#include "tarn/release.h"

/* The values are stored. */
enum suspect_queue {
    SUSPECTS_NEW = 'N',
    SUSPECTS_STUCK = 'S', /* repair has tried, and failed */
};

struct suspect {
    struct blob_owner owner;
    uint8_t blob_id[16];
    bool damaged;       /* a shard that its record names is bad; otherwise the record itself lacks one */
    bool unrecoverable; /* as of the last try */
};

/* It neither syncs, fails nor hangs with a store: surveys and scrubs find again what is lost here. */
void suspects_add(struct releases *releases, const struct blob_owner *owner, const struct blob *blob,
                  bool damaged);

struct suspect_batch {
    struct arena arena;
    VECTOR(struct suspect) suspects;
    struct slice next; /* where the following batch starts; empty for the first */
};

/* Reads up to `limit` more suspects, in place of those in the batch. They stay queued. */
int suspects_read(struct store *store, enum suspect_queue queue, size_t limit, struct suspect_batch *batch,
                  struct error *err) MUST_CHECK;
void suspect_batch_release(struct suspect_batch *batch);
bool suspect_is_queued(struct store *store, enum suspect_queue queue, const struct suspect *suspect);
int suspect_put(struct store *store, enum suspect_queue queue, const struct suspect *suspect,
                struct error *err) MUST_CHECK;
int suspect_remove(struct store *store, enum suspect_queue queue, const struct suspect *suspect,
                   struct error *err) MUST_CHECK;

#endif
