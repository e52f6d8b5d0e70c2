/* client.h - signed requests to an S3 endpoint, over kept-alive connections. Thread-safe. */
#ifndef TARN_CLIENT_H
#define TARN_CLIENT_H

#include "tarn/base/error.h"
#include "tarn/base/json.h"

#define CLIENT_DEFAULT_ENDPOINT "http://127.0.0.1:9000"

/* What is NULL is found as aws-cli finds it: in AWS_* variables, then in the files under ~/.aws. */
struct client_options {
    const char *endpoint_url; /* or several with commas between them, which then take turns */
    const char *profile;
    const char *ca_file;
};

struct client;

int client_new(const struct client_options *options, struct client **out, struct error *err) MUST_CHECK;
/* NULL is allowed. */
void client_free(struct client *client);

/* All that a client needs, for one that must not look at variables and files. */
struct client_settings {
    struct slice endpoint_url, region, access_key, secret_key;
    struct slice certificates; /* those to trust, as PEM; empty for the system's */
};

int client_new_with(const struct client_settings *settings, struct client **out,
                    struct error *err) MUST_CHECK;

/* A new client tries each endpoint once, at full speed. */
struct client_policy {
    unsigned retries;          /* further rounds over the endpoints, after pauses that grow to 5 s */
    uint64_t bytes_per_second; /* for all threads and both directions together; 0 for no limit */
    bool unchecked;            /* bodies go out with no checksum: for load, never for data that matters */
};

/* Call it before the client is shared. */
void client_set_policy(struct client *client, struct client_policy policy);
/* Makes running and later calls fail with ERR_CANCELLED. Safe in a signal handler. */
void client_cancel(struct client *client);
/* Sleeps, but fails as soon as the client is cancelled. */
int client_pause(const struct client *client, int64_t duration_ms, struct error *err) MUST_CHECK;
/* How many requests were sent again. */
uint64_t client_retry_count(const struct client *client);

/* A query parameter or a header. Lists of them end with a NULL name. */
struct client_pair {
    const char *name;
    struct slice value;
};

/* Calls /-/admin/v1/PATH. `query` and `body` may be NULL. The caller owns *reply. ERR_DENIED if the key is
 * refused, ERR_UNAVAILABLE if the server is out of reach or says 503. */
int client_admin(struct client *client, const char *method, const char *path, const struct client_pair *query,
                 const json_t *body, json_t **reply, struct error *err) MUST_CHECK;
/* A POST whose reply may take up to half an hour. */
int client_admin_long(struct client *client, const char *path, const json_t *body, json_t **reply,
                      struct error *err) MUST_CHECK;

#endif
