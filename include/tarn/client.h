/* client.h - signed requests to an S3 endpoint, over kept-alive connections. Thread-safe. */
#ifndef TARN_CLIENT_H
#define TARN_CLIENT_H

#include "tarn/base/error.h"
#include "tarn/base/json.h"

#define CLIENT_DEFAULT_ENDPOINT "http://127.0.0.1:9000"

/* What is NULL is found as aws-cli finds it: in AWS_* variables, then in the files under ~/.aws. */
struct client_options {
    const char *endpoint_url;
    const char *profile;
    const char *ca_file;
};

struct client;

int client_new(const struct client_options *options, struct client **out, struct error *err) MUST_CHECK;
/* NULL is allowed. */
void client_free(struct client *client);

/* A query parameter or a header. Lists of them end with a NULL name. */
struct client_pair {
    const char *name;
    struct slice value;
};

/* Calls /-/admin/v1/PATH. `query` and `body` may be NULL. The caller owns *reply. ERR_DENIED if the key is
 * refused, ERR_UNAVAILABLE if the server is out of reach or says 503. */
int client_admin(struct client *client, const char *method, const char *path, const struct client_pair *query,
                 const json_t *body, json_t **reply, struct error *err) MUST_CHECK;

#endif
