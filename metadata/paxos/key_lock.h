/* key_lock.h - first-come, first-served locks on exact keys. Zero-initialise the table. Thread-safe.
 * They only spare a node's own rounds from duelling: safety never rests on them. */
#ifndef METADATA_PAXOS_KEY_LOCK_H
#define METADATA_PAXOS_KEY_LOCK_H

#include "tarn/base/slice.h"
#include "tarn/base/thread.h"

#define KEY_LOCK_BUCKETS 256

struct key_locks {
    struct key_lock_bucket {
        struct mutex mutex;
        struct key_lock *first; /* in order of arrival: the first of each key holds it */
    } buckets[KEY_LOCK_BUCKETS];
};

/* Zero-initialise it. It must not move while it is held. */
struct key_lock {
    struct key_lock_bucket *bucket;
    struct key_lock *next;
    struct slice key;
    struct condition turn;
};

/* Borrows the key. False at the deadline. */
bool key_lock_take(struct key_lock *lock, struct key_locks *table, struct slice key, int64_t deadline_ms);
/* Does nothing if it is not held. */
void key_lock_release(struct key_lock *lock);

#endif
