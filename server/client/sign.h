/* sign.h - a request's target and its SigV4 headers. Pure. */
#ifndef TARN_CLIENT_SIGN_H
#define TARN_CLIENT_SIGN_H

#include "server/client/account.h"
#include "server/client/request.h"

/* All of it lives in the arena. */
struct signed_request {
    const char *target;
    VECTOR(const char *) headers; /* "name:value" */
};

void sign_request(const struct account *account, const char *host, const struct client_request *request,
                  int64_t now_ms, struct arena *arena, struct signed_request *out);

#endif
