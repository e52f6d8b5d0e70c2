/* hasher.c - each body passes through a ring, and is hashed a step at a time.
 *
 * A body is due from when its ring is half full, or it has ended, until the hasher has caught up. Threads run
 * only for bodies that are due, and take others along in the lanes that are left, which costs nothing. */
#include "server/s3/auth/hasher.h"

#include <stdlib.h>
#include <string.h>

#include "erasure/md5_lanes.h"
#include "tarn/base/memory.h"
#include "tarn/base/thread.h"
#include "tarn/base/worker.h"

#define STEP_BYTES (128 * KIB)
#define RING_BYTES (2 * MIB)
#define BODY_BYTES_MIN (2 * MIB)
#define HASHINGS_MAX 256
/* Rings must leave room for the memory that requests cannot do without. */
#define POOL_PERCENT_MAX 50

struct hasher {
    struct pool *pool;
    struct workers *workers;
    struct mutex lock;
    struct hashing *first;
    size_t count, due, threads;
};

struct hashing {
    struct hasher *hasher;
    struct chunk *ring;
    uint64_t received;
    struct digest digest; /* a thread's while it is taken */

    /* Under the hasher's lock. */
    struct hashing *next;
    uint64_t offered, hashed; /* whole steps */
    bool is_due, is_taken;
    struct condition advanced;
};

struct hasher *hasher_new(struct pool *pool)
{
    struct hasher *hasher = NEW(struct hasher);

    hasher->pool = pool;
    hasher->workers = workers_new("md5", HASHINGS_MAX, HASHINGS_MAX);
    return hasher;
}

void hasher_free(struct hasher *hasher)
{
    if (!hasher)
        return;
    workers_free(hasher->workers);
    free(hasher);
}

/* ---- With the lock held ---- */

static uint64_t backlog(const struct hashing *hashing)
{
    return hashing->offered - hashing->hashed;
}

static void set_due(struct hashing *hashing, bool is_due)
{
    hashing->hasher->due += (size_t)is_due - hashing->is_due;
    hashing->is_due = is_due;
}

static size_t take(struct hasher *hasher, bool due, struct hashing *taken[], size_t count)
{
    for (struct hashing *at = hasher->first; at && count < md5_lanes(); at = at->next)
        if (at->is_due == due && !at->is_taken && backlog(at) > 0) {
            at->is_taken = true;
            taken[count++] = at;
        }
    return count;
}

static void hash_one_step(struct hasher *hasher)
{
    struct hashing *taken[MD5_LANES_MAX];
    struct digest *digests[MD5_LANES_MAX];
    const uint8_t *bytes[MD5_LANES_MAX];
    size_t count = take(hasher, false, taken, take(hasher, true, taken, 0));

    for (size_t i = 0; i < count; i++) {
        digests[i] = &taken[i]->digest;
        bytes[i] = taken[i]->ring->data + taken[i]->hashed % RING_BYTES;
    }
    mutex_unlock(&hasher->lock);
    md5_add_together(digests, bytes, count, STEP_BYTES);
    mutex_lock(&hasher->lock);
    for (size_t i = 0; i < count; i++) {
        taken[i]->is_taken = false;
        taken[i]->hashed += STEP_BYTES;
        if (backlog(taken[i]) == 0)
            set_due(taken[i], false);
        if (backlog(taken[i]) == 0 || backlog(taken[i]) == RING_BYTES / 2)
            condition_signal(&taken[i]->advanced);
    }
}

/* It stays while the other threads have too few lanes, so there is always a due body left for it to take. */
static void run_thread(void *argument)
{
    struct hasher *hasher = argument;
    LOCK_SCOPE(&hasher->lock);

    while (hasher->due > (hasher->threads - 1) * md5_lanes())
        hash_one_step(hasher);
    hasher->threads--;
}

static void make_due(struct hashing *hashing)
{
    struct hasher *hasher = hashing->hasher;
    struct error ignored;

    set_due(hashing, true);
    if (hasher->due <= hasher->threads * md5_lanes())
        return;
    hasher->threads++;
    if (workers_submit(hasher->workers, run_thread, hasher, &ignored) == 0)
        return;
    mutex_unlock(&hasher->lock);
    run_thread(hasher);
    mutex_lock(&hasher->lock);
}

static void await_backlog(struct hashing *hashing, uint64_t bytes_max)
{
    while (backlog(hashing) > bytes_max)
        condition_wait(&hashing->advanced, &hashing->hasher->lock);
}

/* ---- For a body's own thread ---- */

struct hashing *hashing_new(struct hasher *hasher, uint64_t body_size)
{
    struct chunk *ring = NULL;
    struct error ignored;

    if (body_size < BODY_BYTES_MIN)
        return NULL;
    LOCK_SCOPE(&hasher->lock);
    if (hasher->count == HASHINGS_MAX ||
        pool_bytes_used(hasher->pool) + RING_BYTES > pool_bytes_max(hasher->pool) / 100 * POOL_PERCENT_MAX ||
        pool_take(hasher->pool, RING_BYTES, 0, &ring, &ignored) < 0)
        return NULL;
    struct hashing *hashing = NEW(struct hashing);
    hashing->hasher = hasher;
    hashing->ring = ring;
    digest_init(&hashing->digest, CHECKSUM_MD5);
    hashing->next = hasher->first;
    hasher->first = hashing;
    hasher->count++;
    return hashing;
}

/* Returns with room for the next step. */
static void offer_step(struct hashing *hashing)
{
    LOCK_SCOPE(&hashing->hasher->lock);

    hashing->offered = hashing->received;
    if (backlog(hashing) >= RING_BYTES / 2)
        make_due(hashing);
    if (backlog(hashing) == RING_BYTES)
        await_backlog(hashing, RING_BYTES / 2);
}

void hashing_add(struct hashing *hashing, struct slice bytes)
{
    while (bytes.size > 0) {
        struct slice part = slice_take(bytes, STEP_BYTES - hashing->received % STEP_BYTES);

        memcpy(hashing->ring->data + hashing->received % RING_BYTES, part.data, part.size);
        hashing->received += part.size;
        bytes = slice_skip(bytes, part.size);
        if (hashing->received % STEP_BYTES == 0)
            offer_step(hashing);
    }
}

struct checksum hashing_finish(struct hashing *hashing)
{
    size_t rest = hashing->received % STEP_BYTES;

    mutex_lock(&hashing->hasher->lock);
    if (backlog(hashing) > 0)
        make_due(hashing);
    await_backlog(hashing, 0);
    mutex_unlock(&hashing->hasher->lock);
    digest_add(&hashing->digest,
               slice_of(hashing->ring->data + (hashing->received - rest) % RING_BYTES, rest));
    return digest_result(&hashing->digest);
}

void hashing_free(struct hashing *hashing)
{
    if (!hashing)
        return;
    struct hasher *hasher = hashing->hasher;
    struct hashing **link = &hasher->first;

    mutex_lock(&hasher->lock);
    hashing->offered = hashing->hashed + (hashing->is_taken ? STEP_BYTES : 0);
    await_backlog(hashing, 0);
    set_due(hashing, false);
    while (*link != hashing)
        link = &(*link)->next;
    *link = hashing->next;
    hasher->count--;
    mutex_unlock(&hasher->lock);
    chunk_unref(hashing->ring);
    free(hashing);
}
