/* sign.h - a request's target and its SigV4 headers. Thread-safe. */
#ifndef TARN_CLIENT_SIGN_H
#define TARN_CLIENT_SIGN_H

#include "server/client/account.h"
#include "server/client/request.h"
#include "tarn/base/thread.h"

/* What the signatures of one second have in common. */
struct signing_second {
    int64_t unix_s;
    char date[20];
    struct hmac key;
};

/* Of one account. Zero-initialise it. */
struct signer {
    struct mutex lock;
    struct signing_second latest;
};

/* Zero-initialise it. */
struct signed_request {
    struct buffer target;
    struct buffer headers; /* "name:value", each followed by a NUL */
};

void signed_request_release(struct signed_request *request);
void sign_request(struct signer *signer, const struct account *account, const char *host,
                  const struct client_request *request, struct signed_request *out);

#endif
