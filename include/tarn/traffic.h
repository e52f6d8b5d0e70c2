/* traffic.h - what this node's S3 requests add up to, since it started. Thread-safe. */
#ifndef TARN_TRAFFIC_H
#define TARN_TRAFFIC_H

#include "tarn/base/memory.h"

/* The last step has no upper bound. */
#define LATENCY_STEPS 18
extern const int64_t latency_bounds_us[LATENCY_STEPS - 1];

/* How many requests took up to each bound, and longer than the one before. */
struct latencies {
    uint64_t of[LATENCY_STEPS];
};

struct error_tally {
    const char *code;
    uint64_t count;
};

struct operation_traffic {
    const char *name;
    uint64_t requests, duration_us;
    uint64_t server_errors;
    struct latencies latencies;
    VECTOR(struct error_tally) errors;
};

struct traffic_totals {
    uint64_t received_bytes, sent_bytes; /* of bodies */
    uint64_t batch_items, batch_error_entries;
    VECTOR(struct operation_traffic) operations; /* those that were asked for at least once */
};

struct traffic;

struct traffic *traffic_new(void);
/* NULL is allowed. */
void traffic_free(struct traffic *traffic);
void traffic_read(struct traffic *traffic, struct arena *arena, struct traffic_totals *out);

struct s3_route;

/* These do nothing without a `traffic`.
 * Bytes count as they move, so that a long transfer shows as a rate and not as a spike. */
void traffic_add_received(struct traffic *traffic, uint64_t bytes);
void traffic_add_sent(struct traffic *traffic, uint64_t bytes);
void traffic_add_batch(struct traffic *traffic, uint64_t items, uint64_t error_entries);
/* `route` is NULL for a request that was refused before it had one. `error_code` is static text, or NULL. */
void traffic_add_request(struct traffic *traffic, const struct s3_route *route, const char *error_code,
                         bool server_error, int64_t duration_us);

#endif
