#include <stdlib.h>

#include "server/admin/metrics.h"
#include "tarn/base/clock.h"
#include "tarn/base/thread.h"
#include "tarn/bucket.h"

/* Bounds the number of series. The first by name are shown. */
#define BUCKETS_SHOWN_MAX 1000
#define FRESH_MS SECOND_MS
#define COUNTING_MS_MAX 500

struct counted_bucket {
    uint64_t id;
    int64_t counted_ms; /* 0: never */
    struct usage usage;
};

struct usage_cache {
    struct mutex lock;
    struct counted_bucket buckets[BUCKETS_SHOWN_MAX]; /* index for index with the last catalog's */
    size_t turn;                                      /* where counting goes on */
};

struct usage_cache *usage_cache_new(void)
{
    return NEW(struct usage_cache);
}

void usage_cache_free(struct usage_cache *cache)
{
    free(cache);
}

static void follow_catalog(struct usage_cache *cache, const struct catalog *catalog, size_t shown,
                           struct arena *arena)
{
    struct counted_bucket *moved = ARENA_ARRAY(arena, struct counted_bucket, shown);

    for (size_t i = 0; i < shown; i++) {
        moved[i].id = catalog->buckets.items[i]->id;
        for (size_t step = 0; step < BUCKETS_SHOWN_MAX; step++)
            if (cache->buckets[(i + step) % BUCKETS_SHOWN_MAX].id == moved[i].id) {
                moved[i] = cache->buckets[(i + step) % BUCKETS_SHOWN_MAX];
                break;
            }
    }
    for (size_t i = 0; i < BUCKETS_SHOWN_MAX; i++)
        cache->buckets[i] = i < shown ? moved[i] : (struct counted_bucket){0};
}

static void count_some(struct usage_cache *cache, struct session *session, size_t shown)
{
    int64_t began_ms = clock_monotonic_ms();
    struct error err;

    session->caller.timeout_ms = COUNTING_MS_MAX;
    for (size_t i = 0; i < shown && clock_monotonic_ms() - began_ms < COUNTING_MS_MAX; i++) {
        struct counted_bucket *bucket = &cache->buckets[cache->turn++ % shown];
        struct usage usage;

        if (began_ms - bucket->counted_ms < FRESH_MS)
            continue;
        if (bucket_usage(session, bucket->id, &usage, &err) < 0)
            return;
        bucket->usage = usage;
        bucket->counted_ms = began_ms;
    }
}

static void add_usage(struct exposition *out, const struct usage_cache *cache, const char *const *labels,
                      size_t shown)
{
    static const char *const families[USAGE_COUNTERS][2] = {
        [USAGE_LIVE_OBJECTS] = {"bucket_live_objects", "Current versions."},
        [USAGE_LIVE_BYTES] = {"bucket_live_bytes", "Their size."},
        [USAGE_NONCURRENT_OBJECTS] = {"bucket_noncurrent_objects", "Older versions."},
        [USAGE_NONCURRENT_BYTES] = {"bucket_noncurrent_bytes", "Their size."},
        [USAGE_UPLOADS] = {"bucket_uploads", "Multipart uploads that are not finished."},
        [USAGE_UPLOAD_BYTES] = {"bucket_upload_bytes", "The size of their parts."},
        [USAGE_RAW_BYTES] = {"bucket_raw_bytes",
                             "What all of that takes on the drives; inline objects lie in the stores."},
    };

    for (size_t counter = 0; counter < USAGE_COUNTERS; counter++) {
        expose_gauge(out, families[counter][0], families[counter][1]);
        for (size_t i = 0; i < shown; i++)
            if (cache->buckets[i].counted_ms > 0)
                expose_sample(out, labels[i], (double)cache->buckets[i].usage.of[counter]);
    }
}

void metrics_add_buckets(struct exposition *out, struct usage_cache *cache, struct session *session,
                         bool can_count)
{
    const struct catalog *catalog = session->catalog;
    const struct bucket_entry *const *buckets = catalog->buckets.items;
    size_t shown = MIN(catalog->buckets.count, BUCKETS_SHOWN_MAX);
    const char **labels = ARENA_ARRAY(out->arena, const char *, shown);

    expose_gauge(out, "bucket_quota_bytes", "For buckets that have one.");
    for (size_t i = 0; i < shown; i++) {
        labels[i] = expose_label(out, "", "bucket", buckets[i]->name);
        if (buckets[i]->quota_bytes > 0)
            expose_sample(out, labels[i], (double)buckets[i]->quota_bytes);
    }
    expose_gauge(out, "bucket_quota_objects", "For buckets that have one.");
    for (size_t i = 0; i < shown; i++)
        if (buckets[i]->quota_objects > 0)
            expose_sample(out, labels[i], (double)buckets[i]->quota_objects);

    LOCK_SCOPE(&cache->lock);
    follow_catalog(cache, catalog, shown, out->arena);
    if (can_count)
        count_some(cache, session, shown);
    add_usage(out, cache, labels, shown);
}
