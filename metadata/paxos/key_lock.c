#include "metadata/paxos/key_lock.h"

#include "tarn/base/hash.h"

static struct key_lock *holder_of(const struct key_lock_bucket *bucket, struct slice key)
{
    struct key_lock *lock = bucket->first;

    while (lock && !slice_equal(lock->key, key))
        lock = lock->next;
    return lock;
}

static void leave_queue(struct key_lock *lock)
{
    struct key_lock **link = &lock->bucket->first;

    while (*link != lock)
        link = &(*link)->next;
    *link = lock->next;
    struct key_lock *holder = holder_of(lock->bucket, lock->key);
    if (holder)
        condition_signal(&holder->turn);
    lock->bucket = NULL;
}

bool key_lock_take(struct key_lock *lock, struct key_locks *table, struct slice key, int64_t deadline_ms)
{
    struct key_lock_bucket *bucket = &table->buckets[hash_bytes(1, key) % KEY_LOCK_BUCKETS];
    LOCK_SCOPE(&bucket->mutex);
    struct key_lock **link = &bucket->first;

    *lock = (struct key_lock){.bucket = bucket, .key = key};
    while (*link)
        link = &(*link)->next;
    *link = lock;
    while (holder_of(bucket, key) != lock)
        if (!condition_wait_until(&lock->turn, &bucket->mutex, deadline_ms)) {
            leave_queue(lock);
            return false;
        }
    return true;
}

void key_lock_release(struct key_lock *lock)
{
    if (!lock->bucket)
        return;
    LOCK_SCOPE(&lock->bucket->mutex);
    leave_queue(lock);
}
