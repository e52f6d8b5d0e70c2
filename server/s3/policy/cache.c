/* cache.c - parsed policies, in a fixed table by bucket id. A policy is parsed when its text changes,
 * and compared once for each revision of the catalog.
 *
 * Locks: a slot, then `filling`, under which other slots are only tried. */
#include <stdlib.h>

#include "server/s3/policy/statement.h"
#include "tarn/base/log.h"
#include "tarn/base/thread.h"

/* Ids are given out in order, so buckets rarely share a slot. Two that do take turns in it. */
#define SLOTS 4096

struct policy_slot {
    struct mutex lock;
    bool is_filled;
    uint64_t bucket, revision;
    const struct policy *policy; /* NULL if it could not be read */
};

struct policy_cache {
    struct policy_slot slots[SLOTS];
    /* Guards the rest. It is held for parsing too, so that the parser's memory is needed only once. */
    struct mutex filling;
    size_t bytes, bytes_max;
    size_t next_victim;
};

struct policy_cache *policy_cache_new(size_t bytes_max)
{
    struct policy_cache *cache = NEW(struct policy_cache);

    cache->bytes_max = bytes_max;
    return cache;
}

void policy_cache_free(struct policy_cache *cache)
{
    for (size_t i = 0; i < SLOTS; i++)
        policy_drop(cache->slots[i].policy);
    free(cache);
}

static void empty(struct policy_cache *cache, struct policy_slot *slot)
{
    if (slot->policy)
        cache->bytes -= arena_bytes(&slot->policy->arena);
    policy_drop(slot->policy);
    slot->policy = NULL;
    slot->is_filled = false;
}

static void evict_others(struct policy_cache *cache, const struct policy_slot *kept)
{
    for (size_t i = 0; i < SLOTS && cache->bytes > cache->bytes_max; i++) {
        struct policy_slot *slot = &cache->slots[cache->next_victim++ % SLOTS];

        if (slot != kept && mutex_try_lock(&slot->lock)) {
            empty(cache, slot);
            mutex_unlock(&slot->lock);
        }
    }
}

static void refill(struct policy_cache *cache, struct policy_slot *slot, const struct bucket_entry *bucket)
{
    struct slice text = bucket->documents[BUCKET_POLICY];
    struct error err;

    if (slot->policy && slice_equal(slot->policy->text, text))
        return;

    LOCK_SCOPE(&cache->filling);
    empty(cache, slot);
    if (text.size > 0 && policy_parse(text, bucket->name, &slot->policy, &err) < 0)
        log_error("this node refuses requests to bucket '%.*s', since it cannot read its policy (%s): "
                  "upgrade the node, or replace the policy",
                  SLICE_ARGS(bucket->name), err.message);
    if (slot->policy)
        cache->bytes += arena_bytes(&slot->policy->arena);
    evict_others(cache, slot);
}

const struct policy *policy_cache_get(struct policy_cache *cache, const struct session *session)
{
    struct policy_slot *slot = &cache->slots[session->bucket->id % SLOTS];

    LOCK_SCOPE(&slot->lock);
    if (!slot->is_filled || slot->bucket != session->bucket->id ||
        slot->revision != session->catalog->revision) {
        refill(cache, slot, session->bucket);
        slot->is_filled = true;
        slot->bucket = session->bucket->id;
        slot->revision = session->catalog->revision;
    }
    return slot->policy ? policy_hold(slot->policy) : NULL;
}
