/* policy_cache.c - parsed policies, in a fixed table by bucket id. A policy is parsed when its text changes,
 * and compared once for each revision of the catalog. */
#include <stdlib.h>

#include "server/s3/policy.h"
#include "tarn/base/log.h"
#include "tarn/base/thread.h"

/* Ids are given out in order, so buckets rarely share a slot. Two that do take turns in it. */
#define SLOTS 4096

struct policy_slot {
    struct mutex lock;
    uint64_t bucket, revision;
    const struct policy *policy; /* NULL if it could not be read */
};

struct policy_cache {
    struct policy_slot slots[SLOTS];
};

struct policy_cache *policy_cache_new(void)
{
    return NEW(struct policy_cache);
}

void policy_cache_free(struct policy_cache *cache)
{
    for (size_t i = 0; i < SLOTS; i++)
        policy_drop(cache->slots[i].policy);
    free(cache);
}

static void refill(struct policy_slot *slot, const struct bucket_entry *bucket)
{
    struct slice text = bucket->documents[BUCKET_POLICY];
    struct error err;

    if (slot->policy && slice_equal(policy_text(slot->policy), text))
        return;
    policy_drop(slot->policy);
    slot->policy = NULL;
    if (text.size > 0 && policy_parse(text, bucket->name, &slot->policy, &err) < 0)
        log_error("this node refuses requests to bucket '%.*s', since it cannot read its policy: %s",
                  SLICE_ARGS(bucket->name), err.message);
}

const struct policy *policy_cache_get(struct policy_cache *cache, const struct session *session)
{
    struct policy_slot *slot = &cache->slots[session->bucket->id % SLOTS];

    LOCK_SCOPE(&slot->lock);
    if (slot->bucket != session->bucket->id || slot->revision != session->catalog->revision) {
        refill(slot, session->bucket);
        slot->bucket = session->bucket->id;
        slot->revision = session->catalog->revision;
    }
    return slot->policy ? policy_hold(slot->policy) : NULL;
}
