#include "tarn/traffic.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "server/s3/ops/routes.h"
#include "tarn/base/thread.h"

const int64_t latency_bounds_us[LATENCY_STEPS - 1] = {
    250,    500,    1000,    2500,    5000,    10000,    25000,    50000,    100000,
    250000, 500000, 1000000, 2500000, 5000000, 10000000, 30000000, 60000000,
};

struct meter {
    struct mutex lock;
    struct operation_traffic sums; /* its errors are bounded by the table of S3's error codes */
};

struct traffic {
    _Atomic uint64_t received_bytes, sent_bytes;
    _Atomic uint64_t batch_items, batch_error_entries;
    struct meter meters[]; /* one for each route, and one for requests that had none */
};

struct traffic *traffic_new(void)
{
    struct traffic *traffic = memory_zeroed(1, sizeof *traffic + (s3_route_count + 1) * sizeof(struct meter));

    for (size_t i = 0; i <= s3_route_count; i++)
        traffic->meters[i].sums.name = i < s3_route_count ? s3_routes[i].name : "Unknown";
    return traffic;
}

void traffic_free(struct traffic *traffic)
{
    for (size_t i = 0; traffic && i <= s3_route_count; i++)
        free(traffic->meters[i].sums.errors.items);
    free(traffic);
}

void traffic_add_received(struct traffic *traffic, uint64_t bytes)
{
    if (traffic)
        atomic_fetch_add_explicit(&traffic->received_bytes, bytes, memory_order_relaxed);
}

void traffic_add_sent(struct traffic *traffic, uint64_t bytes)
{
    if (traffic)
        atomic_fetch_add_explicit(&traffic->sent_bytes, bytes, memory_order_relaxed);
}

void traffic_add_batch(struct traffic *traffic, uint64_t items, uint64_t error_entries)
{
    if (!traffic || items == 0)
        return;
    traffic->batch_items += items;
    traffic->batch_error_entries += error_entries;
}

static void count_error(struct operation_traffic *sums, const char *code)
{
    for (size_t i = 0; i < sums->errors.count; i++)
        if (strcmp(sums->errors.items[i].code, code) == 0) {
            sums->errors.items[i].count++;
            return;
        }
    *VECTOR_PUSH(&sums->errors) = (struct error_tally){code, 1};
}

void traffic_add_request(struct traffic *traffic, const struct s3_route *route, const char *error_code,
                         bool server_error, int64_t duration_us)
{
    if (!traffic)
        return;
    struct meter *meter = &traffic->meters[route ? (size_t)(route - s3_routes) : s3_route_count];
    size_t step = 0;

    while (step < LATENCY_STEPS - 1 && duration_us > latency_bounds_us[step])
        step++;
    LOCK_SCOPE(&meter->lock);
    meter->sums.requests++;
    meter->sums.duration_us += (uint64_t)duration_us;
    meter->sums.server_errors += server_error;
    meter->sums.latencies.of[step]++;
    if (error_code)
        count_error(&meter->sums, error_code);
}

void traffic_read(struct traffic *traffic, struct arena *arena, struct traffic_totals *out)
{
    *out = (struct traffic_totals){.received_bytes = traffic->received_bytes,
                                   .sent_bytes = traffic->sent_bytes,
                                   .batch_items = traffic->batch_items,
                                   .batch_error_entries = traffic->batch_error_entries};
    for (size_t i = 0; i <= s3_route_count; i++) {
        const struct operation_traffic *sums = &traffic->meters[i].sums;
        LOCK_SCOPE(&traffic->meters[i].lock);

        if (sums->requests == 0)
            continue;
        struct operation_traffic *copy = ARENA_PUSH(arena, &out->operations);
        *copy = *sums;
        memset(&copy->errors, 0, sizeof copy->errors);
        for (size_t j = 0; j < sums->errors.count; j++)
            *ARENA_PUSH(arena, &copy->errors) = sums->errors.items[j];
    }
}
