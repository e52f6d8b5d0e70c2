/* exchange.h - one request and its reply, between libmicrohttpd and a handler. */
#ifndef TARN_HTTP_EXCHANGE_H
#define TARN_HTTP_EXCHANGE_H

#include <microhttpd.h>

#include "server/http/forwarding.h"
#include "server/http/stalls.h"
#include "tarn/http.h"

struct reply_header {
    const char *name;
    const char *value;
};

struct reply {
    unsigned status;
    VECTOR(struct reply_header) headers;
    bool streamed;
    uint64_t size;
    struct slice bytes;  /* the body; or, of a stream, what is left of the present piece */
    http_source *source; /* NULL once it has ended */
    int source_status;
    char *block; /* holds all of a short stream */
    void (*release)(void *);
    void *argument;
};

struct exchange {
    struct http_request request; /* first, so that a request finds its exchange */
    struct MHD_Connection *connection;
    const struct http_handler *handler;
    const struct http_proxies *proxies;
    struct network peer;
    struct proxy_header proxy_header;
    bool head_read;
    bool begun;       /* the handler has seen it */
    bool body_unread; /* it was answered while the client may still be sending */
    uint64_t received;
    bool is_watched;
    struct stall_watch watch;
    struct reply reply;
    char target[];
};

static inline struct exchange *exchange_of(struct http_request *request)
{
    return (struct exchange *)request;
}

struct exchange *exchange_new(struct MHD_Connection *connection, const char *target,
                              const struct http_handler *handler, bool secure);
/* One call of libmicrohttpd's access handler. With `last`, the connection closes after the reply. */
enum MHD_Result exchange_advance(struct exchange *exchange, const char *method, struct slice upload,
                                 bool last);
void exchange_finish(struct exchange *exchange);

/* reply.c */
enum MHD_Result reply_queue(struct exchange *exchange, bool last);
/* libmicrohttpd takes no reply in the middle of a body, so this writes one past it. Close the connection
 * next. */
void reply_interrupt(struct exchange *exchange);
void reply_release(struct reply *reply);

/* wire.c: the connection's socket, used directly. Sending and lingering give up after a bounded time. */
int wire_socket(struct MHD_Connection *connection);
void wire_send(struct MHD_Connection *connection, bool secure, struct slice bytes);
/* Closing a socket with unread input resets it, and the client may then never see the reply. This ends our
 * side, and drops what arrives until the client ends its own. */
void wire_linger(struct MHD_Connection *connection);

#endif
