/* request.h - one request to the endpoint, and its reply. */
#ifndef TARN_CLIENT_REQUEST_H
#define TARN_CLIENT_REQUEST_H

#include "tarn/base/buffer.h"
#include "tarn/client.h"

#define CLIENT_REPLY_BYTES_MAX (64 * MIB)

struct client_request {
    const char *method;
    struct slice path; /* not escaped; starts with '/' */
    const struct client_pair *query;
    struct slice body;
};

/* Succeeds on a 2xx reply, whose body it appends. Any other becomes an error with the server's words. */
int client_send(struct client *client, const struct client_request *request, struct buffer *reply_body,
                struct error *err) MUST_CHECK;

#endif
