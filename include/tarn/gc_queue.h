/* gc_queue.h - how long a blob outlives its record: the queue of blobs that a change let go, and the reads
 * that hold them back. Thread-safe. */
#ifndef TARN_GC_QUEUE_H
#define TARN_GC_QUEUE_H

#include "tarn/blob.h"

struct gc_queue;

/* Registers a peer method: call it between cluster_open and cluster_start. */
struct gc_queue *gc_queue_new(struct cluster *cluster);
void gc_queue_free(struct gc_queue *gc_queue);

/* Notes in a local store that the blob's shards are probably named no more. It is only a candidate: the GC
 * proves it before deleting, and a scrub finds what is never noted. So it neither syncs nor fails. For shards
 * whose commit had an unknown outcome, pass their expiry; else 0. */
void gc_queue_add(struct gc_queue *gc_queue, const struct blob_owner *owner, const struct blob *blob,
                  uint64_t expiry_us);

/* The same for a key's entry in an extent: the key, or an upload to it, probably names less than it did. An
 * empty key stands for the record of an extent that has closed. */
void gc_queue_add_referrer(struct gc_queue *gc_queue, const uint8_t extent[16], uint64_t bucket,
                           struct slice key);

/* Taken before a key's record is read, and held while its bytes are. The GC spares what the key let go
 * since, for up to a day. A pin on an extent's record does the same for its blobs. */
struct read_pin;

struct read_pin *read_pin_take(struct gc_queue *gc_queue, uint64_t bucket, struct slice key);
/* NULL is allowed. */
void read_pin_drop(struct read_pin *pin);

/* Every request that may put shards' locations into a record holds a read pin on this, from
 * before it learns them until its commit has ended. No bucket has id 0. */
#define WRITES_PIN_BUCKET 0
#define WRITES_PIN_KEY SLICE("writes")

/* ---- For the GC: the queue ---- */

/* Shards that are probably named no more, or else the entry of the owner's key in the owner's extent. */
struct gc_candidate {
    struct blob_owner owner;
    uint8_t blob_id[16];
    struct slice layout; /* see struct shard_ref */
    VECTOR(struct shard_location) shards;
    uint64_t expiry_us;  /* unless 0: the shards may yet enter a record, under a ballot up to this */
    int64_t released_us; /* wall time */
    /* Set once no record can name the shards: in which run of this node, and when on its monotonic clock. */
    uint64_t proven_run;
    int64_t proven_ms;
    uint64_t proven_revision; /* of the catalog that the latest proof holds for */
    bool is_referrer;         /* until it has been dealt with; expiry_us is then the entry's, once known */
    struct slice kept;        /* what the proof left of the entry */
    struct unknown_fields unknown;

    /* Its place in the queue, which is ordered by this wall time. */
    int64_t queued_us;
    uint64_t serial;
};

struct gc_batch {
    struct arena arena;
    VECTOR(struct gc_candidate) candidates;
};

/* Reads, oldest first, up to `limit` of those queued from from_us to until_us. They stay queued. */
int gc_queue_read(struct store *store, int64_t from_us, int64_t until_us, size_t limit, struct gc_batch *out,
                  struct error *err) MUST_CHECK;
void gc_batch_release(struct gc_batch *batch);
/* Stores the candidate, with its changes, at a later place instead of its present one. */
int gc_queue_postpone(struct store *store, const struct gc_candidate *candidate, int64_t queued_us,
                      struct error *err) MUST_CHECK;
int gc_queue_remove(struct store *store, const struct gc_candidate *candidate, struct error *err) MUST_CHECK;

/* ---- For the GC: asking a node about its pins ---- */

enum {
    READ_PINS_ASK = PEER_METHODS_JOBS
};

/* Appends one question to a call's head: is the owner's key, or its extent, held by a pin that is at least
 * this old? */
void pin_question_encode(const struct blob_owner *owner, int64_t age_ms, struct buffer *head);
/* Sets pinned[i] where the answer to question i is yes, and clears none. */
int pin_answers_parse(struct slice head, bool *pinned, size_t count, struct error *err) MUST_CHECK;

#endif
