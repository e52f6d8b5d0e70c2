/* objects.h - the inside of the object layer's handle. */
#ifndef TARN_OBJECT_OBJECTS_H
#define TARN_OBJECT_OBJECTS_H

#include "server/object/quota.h"
#include "tarn/base/hash.h"

/* The extents that this node's copies are making; see freeze.h. */
struct running_moves {
    struct mutex lock;
    struct condition ended;
    struct map ids;
};

struct objects {
    struct cluster *cluster;
    struct gc_queue *gc_queue;
    struct record_cache *record_cache;
    struct workers *tidiers;
    atomic_bool stopping;
    _Atomic uint64_t activity;
    _Atomic uint64_t exposed_completions;
    /* objects_tidy looks for deleted buckets among the ids below this, a few at a time. */
    _Atomic uint64_t tidy_cursor;
    struct recent_counts recent_counts;
    struct running_moves moves;
};

static inline void objects_note_activity(struct objects *objects)
{
    atomic_fetch_add_explicit(&objects->activity, 1, memory_order_relaxed);
}

static inline struct record_key object_key(uint64_t bucket, struct slice key)
{
    return (struct record_key){bucket, RECORD_OBJECT, key};
}

/* Ids are never reused, so one that was given out and names no bucket never will again. */
static inline bool bucket_is_gone(const struct catalog *catalog, uint64_t bucket)
{
    return bucket < catalog->next_id && !catalog_bucket_by_id(catalog, bucket);
}

/* For the round that puts `blob` into a record, in place of `replaced` unless that is NULL: ERR_STALE if a
 * shard that the record gains lies on a closed drive. Stores accept the round only under the catalog that the
 * session has at its end, so nothing that reads a record may come after this check. */
int blob_refs_check_open(const struct session *session, const struct blob *blob, const struct blob *replaced,
                         struct error *err) MUST_CHECK;

/* Both queue work for the background. What does not fit the queue, or fails, is left to objects_tidy. */
void tidy_ended_upload_soon(struct objects *objects, const struct record_key *upload);
void tidy_gone_bucket_soon(struct objects *objects, uint64_t bucket);

/* Returns once the deletion that has marked the selected bucket is over; NoSuchBucket if it succeeded. */
int bucket_outlast_deletion(struct session *session, struct error *err) MUST_CHECK;

#endif
