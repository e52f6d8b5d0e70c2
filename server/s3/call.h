/* call.h - a request as the dispatcher sees it. Private to the files named below; operations use request.h.
 */
#ifndef TARN_S3_CALL_H
#define TARN_S3_CALL_H

#include "server/s3/auth/payload.h"
#include "server/s3/request/request.h"
#include "tarn/base/thread.h"

struct s3_service {
    struct s3_options options;
    struct key_cache *keys;
    struct policy_cache *policies;
    struct workers *long_calls;
    _Atomic uint64_t next_id;
    struct pool *pool;
    /* Of all the bodies that wait for their signature's proof. Strangers can send those, so they stay out of
     * the pool that everyone needs. */
    atomic_size_t awaited_bytes;
    size_t awaited_bytes_max;
};

struct long_call {
    struct mutex lock;
    struct condition finished;
    bool running; /* while it is, the request belongs to the worker */
    bool declared, told;
};

struct call {
    struct s3_request request; /* first, so that a request finds its call */
    struct s3_service *service;
    struct http_request *http;
    struct s3_head head;

    struct signature signature;
    struct slice secret;
    struct signature_chain chain;
    /* The signature may cover a hash of the body that no header gives. Nothing else is done until that is
     * known. */
    bool awaits_body;
    size_t awaited_bytes_max;
    bool authorized; /* for the route's action, which a recheck then repeats */
    struct pairs new_tags;

    struct payload payload;
    struct buffer awaited;  /* the body as it came, while awaits_body */
    struct buffer buffered; /* decoded, for a route that takes it whole */
    size_t reserved_bytes;  /* in the pool, for that and what is made of it */

    struct session source;
    bool source_authorized;
    struct long_call *long_call;

    int64_t began_us;
    uint64_t bytes_in, bytes_out; /* of the bodies */
    bool server_error;
    const char *error_code; /* NULL unless it failed */
};

static inline struct call *call_of(struct s3_request *request)
{
    return (struct call *)request;
}

/* Where the call is counted, or NULL. */
static inline struct traffic *call_traffic(const struct call *call)
{
    return call->head.address.side_path.data ? NULL : call->service->options.traffic;
}

#define CALL_AWAITED_BYTES_MAX (8 * MIB)

/* authenticate.c. Sets the principal, or else awaits_body; the second function then finishes the job. */
int call_authenticate(struct call *call, struct error *err) MUST_CHECK;
int call_authenticate_with_body(struct call *call, struct slice body, struct error *err) MUST_CHECK;
int call_refuse_unsigned_body(struct error *err);
/* Looks the request's key up again, in a catalog that has moved on. */
int call_reauthenticate(struct call *call, const struct catalog *catalog, struct error *err) MUST_CHECK;

/* authorize.c. Selects the route's bucket, and checks its action. */
int call_authorize(struct call *call, struct error *err) MUST_CHECK;
int call_recheck(struct session *session, void *context, struct error *err);

/* send.c. These hand the reply to the HTTP server. */
/* Starts the headers afresh, with those that every reply has. */
void call_begin_reply(struct call *call);
void call_count_sent(struct call *call, size_t bytes);
void call_send_reply(struct call *call);
void call_send_error(struct call *call, const struct error *err);
/* Logs the error, and makes its document the reply's body. */
void call_render_error(struct call *call, const struct error *err);

/* access_line.c. Once the call has ended. */
void call_log_access(const struct call *call, struct access_log *log);

/* long_call.c. The first replies, unless it fails; the second waits until the worker is done with the call.
 */
int call_run_long(struct call *call, struct error *err) MUST_CHECK;
void call_await_long(struct call *call);

#endif
