/* key_cache.c - SigV4 signing keys, in a fixed table where a newcomer replaces whoever had its slot.
 * A slot is matched by the secret itself, so a changed secret needs no invalidation. */
#include <stdlib.h>
#include <string.h>

#include "server/s3/auth/verify.h"
#include "tarn/base/hash.h"
#include "tarn/base/random.h"
#include "tarn/base/thread.h"

#define SLOTS 256
#define NAME_BYTES_MAX 256

struct key_slot {
    struct mutex lock;
    size_t name_size;
    uint8_t name[NAME_BYTES_MAX];
    struct hmac key;
};

struct key_cache {
    uint64_t seed;
    struct key_slot slots[SLOTS];
};

struct key_cache *key_cache_new(void)
{
    struct key_cache *cache = NEW(struct key_cache);

    cache->seed = random_u64();
    return cache;
}

void key_cache_free(struct key_cache *cache)
{
    free(cache);
}

void key_cache_derive(struct key_cache *cache, struct slice secret, struct slice scope, struct hmac *key)
{
    uint8_t bytes[NAME_BYTES_MAX];
    size_t size = 1 + secret.size + scope.size;

    if (size > sizeof bytes || secret.size == 0 || scope.size == 0) {
        sigv4_derive_key(secret, scope, key);
        return;
    }
    bytes[0] = (uint8_t)secret.size;
    memcpy(bytes + 1, secret.data, secret.size);
    memcpy(bytes + 1 + secret.size, scope.data, scope.size);

    struct slice name = slice_of(bytes, size);
    struct key_slot *slot = &cache->slots[hash_bytes(cache->seed, name) % SLOTS];
    LOCK_SCOPE(&slot->lock);
    if (!slice_equal(slice_of(slot->name, slot->name_size), name)) {
        sigv4_derive_key(secret, scope, &slot->key);
        memcpy(slot->name, bytes, name.size);
        slot->name_size = name.size;
    }
    *key = slot->key;
}
