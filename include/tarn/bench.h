/* bench.h - load against any S3 store: makes objects, times requests, checks each byte, and cleans up. */
#ifndef TARN_BENCH_H
#define TARN_BENCH_H

#include <stdatomic.h>

#include "tarn/client.h"

#define BENCH_CLIENTS_MAX 1024

/* A zero takes the profile's default. */
struct bench_settings {
    const char *profile;
    const char *bucket; /* NULL: one is made, and removed */
    const char *prefix; /* may be NULL */
    const char *only;   /* one of the profile's steps; NULL for all */
    uint64_t clients, objects, object_bytes, part_bytes, range_bytes;
    int64_t duration_ms; /* of each step; with 0 the objects are only made */
    uint64_t requests;   /* ends a step sooner */
    uint64_t cache_bytes;
    bool keep;         /* leaves the objects that the reading steps use */
    const char *reuse; /* the id of a run that kept its objects */
};

/* Both are called from the thread that called bench_run. */
struct bench_listener {
    void (*progress)(void *context, const char *line, bool is_last_of_step);
    void (*notice)(void *context, const char *line);
    void *context;
};

/* ERR_INVALID, with the cause, for settings that bench_run would refuse. */
int bench_check(const struct bench_settings *settings, struct error *err) MUST_CHECK;

/* Sets the client's policy. Once *interrupted is set, running requests finish and the run ends with
 * ERR_CANCELLED. ERR_CORRUPT if the store returns what was not written. However it ends, it deletes the keys
 * that it wrote, and no others. The caller owns *report, which docs/operating/performance.md describes. */
int bench_run(struct client *client, const struct bench_settings *settings, struct bench_listener listener,
              const atomic_bool *interrupted, json_t **report, struct error *err) MUST_CHECK;

#endif
