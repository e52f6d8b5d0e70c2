/* etcd_gateway.h - one call to etcd's JSON gateway: HTTP, the choice of a member, the login, and what etcd's
 * refusals mean. Thread-safe. */
#ifndef SERVER_CATALOG_ETCD_GATEWAY_H
#define SERVER_CATALOG_ETCD_GATEWAY_H

#include <curl/curl.h>
#include <jansson.h>

#include "server/catalog/etcd.h"
#include "tarn/base/thread.h"

#define CALL_TIMEOUT_MS 3000L
#define SCOPED_JSON __attribute__((cleanup(json_decrefp))) json_t *

struct etcd {
    struct etcd_options options;
    const atomic_bool *stopping;
    struct arena arena;
    const char *prefix, *name;
    const char **urls;
    atomic_size_t preferred; /* the URL to try first */

    struct mutex mutex;
    CURL *idle;  /* keeps its connection */
    char *token; /* of the last login */

    /* etcd_space.c's. */
    struct etcd_space space; /* zero if it could not be measured */
    int64_t measure_at_ms, compact_at_ms, clear_at_ms;
    size_t unmeasured_bytes;
};

struct etcd_call {
    const char *path;
    json_t *request;
    long timeout_ms;
    bool repeatable; /* it may go to the next URL after it was sent to one */
    const char *url; /* NULL: any */
    json_t *reply;
};

void etcd_call_release(struct etcd_call *call);
/* Fails as etcd_swap and etcd_scan do, and with ERR_TOO_LARGE also for a reply of more than 32 MiB. */
int etcd_perform(struct etcd *etcd, struct etcd_call *call, struct error *err) MUST_CHECK;
/* A member's metrics, in Prometheus's text format. */
int etcd_read_metrics(struct etcd *etcd, struct buffer *out, struct error *err) MUST_CHECK;

/* In the gateway's JSON, keys and values are base64, large numbers are strings, and zero is left out. */
json_t *etcd_encode_bytes(struct slice bytes);
/* With `past`, the first key that does not start with this one, which ends in a slash. */
json_t *etcd_encode_key(const struct etcd *etcd, struct slice key, bool past);
/* The revision at which etcd answered. */
int64_t etcd_revision_of(const json_t *reply);

#endif
