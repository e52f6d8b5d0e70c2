/* attempt.h - one HTTP exchange with one endpoint. */
#ifndef TOOLS_CLIENT_ATTEMPT_H
#define TOOLS_CLIENT_ATTEMPT_H

#include "tools/client/request.h"
#include "tools/client/session.h"

/* What the attempts at one request hand on to each other. */
struct attempts {
    struct client *client;
    const struct client_request *request;
    struct buffer *body;
    unsigned count;
    uint64_t delivered;      /* to the sink */
    struct client_etag etag; /* of the object that those bytes came from */
    /* Of the last attempt. */
    long status;
    bool link_failed;
};

/* Succeeds if a reply came, whatever its status. */
int attempt_run(struct attempts *attempts, struct endpoint *endpoint, struct error *err) MUST_CHECK;

#endif
