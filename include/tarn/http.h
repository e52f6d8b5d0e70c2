/* http.h - the HTTP/1.1 server behind the S3 port.
 *
 * Each connection has a thread, and every callback for a request runs on it, so handlers may block:
 *
 *   begin, body*, end, [the reply is sent], release
 *
 * A handler may reply in begin, body or end. Once it has, only release is still called: an upload that waits
 * for "100 Continue" is refused without one, and the rest of any other body is dropped. If the client goes
 * away or the body is cut short, end is never called. Release always is, if begin was. */
#ifndef TARN_HTTP_H
#define TARN_HTTP_H

#include "tarn/base/error.h"
#include "tarn/base/memory.h"
#include "tarn/network.h"

#define HTTP_SIZE_UNKNOWN UINT64_MAX

enum http_method {
    HTTP_OTHER,
    HTTP_GET,
    HTTP_HEAD,
    HTTP_PUT,
    HTTP_POST,
    HTTP_DELETE,
    HTTP_OPTIONS,
};

/* The name is in lower case; the value has no space at either end. */
struct http_header {
    struct slice name;
    struct slice value;
};

/* Who made a request, as far as trusted proxies vouch for it. What is in doubt describes some proxy, and must
 * decide nothing. */
struct http_client {
    struct address_text address;
    struct address_text proxy; /* the connection's other end, if that is a trusted proxy; else empty */
    bool secure;               /* it used TLS */
    bool address_in_doubt, scheme_in_doubt;
};

/* All of it lasts until release has returned. */
struct http_request {
    enum http_method method;
    const char *method_name;
    struct slice target;               /* path and query, exactly as sent */
    const struct http_header *headers; /* in the order sent */
    size_t header_count;
    uint64_t body_size; /* HTTP_SIZE_UNKNOWN if it is chunked; 0 if there is none */
    bool secure;        /* this connection has TLS */
    struct http_client client;
    struct arena arena;
    void *state; /* the handler's; starts as NULL */
};

/* The first header of this lower-case name, or the absent slice. */
struct slice http_header(const struct http_request *request, const char *name);

/* ---- Replying. Add headers, then call one of the functions that take a status. A later one replaces an
 * earlier one's status and body. ---- */

/* Copies both. Control characters in the value become spaces, so it cannot break out of its line. */
void http_reply_header(struct http_request *request, const char *name, struct slice value);
void http_reply_clear_headers(struct http_request *request);

/* No copy: `body` must last until `release(argument)` is called, just before the handler's own release.
 * `release` may be NULL, for static text or what the request holds anyway. */
void http_reply_memory(struct http_request *request, unsigned status, struct slice body,
                       void (*release)(void *), void *argument);
/* Copies `body`, and sets Content-Type. */
void http_reply_text(struct http_request *request, unsigned status, const char *content_type,
                     struct slice body);

/* Returns 1 with the next piece, which lasts until the next call; 0 at the end; or a negative code, which
 * cuts the connection so that the client cannot take the body for whole. */
typedef int http_source(void *argument, struct slice *piece);

/* `size` may be HTTP_SIZE_UNKNOWN; each piece is then sent as it comes. For HEAD and 304, give the size that
 * a GET would have; `source` is not called, and may be NULL. */
void http_reply_stream(struct http_request *request, unsigned status, uint64_t size, http_source *source,
                       void *argument);

/* 0 until there is a reply. */
unsigned http_reply_status(const struct http_request *request);

/* ---- Serving ---- */

/* `body` may be NULL to drop bodies, and `release` if there is nothing to do. `end` must reply. */
struct http_handler {
    void (*begin)(void *context, struct http_request *request);
    void (*body)(void *context, struct http_request *request, struct slice bytes);
    void (*end)(void *context, struct http_request *request);
    void (*release)(void *context, struct http_request *request);
    void *context;
};

struct http_proxies {
    VECTOR(struct network) trusted;
    /* Their connections must begin with a PROXY header. Otherwise they speak through X-Forwarded-For and
     * X-Forwarded-Proto. As that protocol demands, it is never guessed. */
    bool use_proxy_protocol;
};

/* A zero picks the default. */
struct http_options {
    const char *address; /* "HOST:PORT", "[::1]:PORT" or ":PORT"; port 0 picks a free one */
    const char *tls_cert_file, *tls_key_file; /* PEM; both NULL for plain HTTP */
    unsigned connections_max;                 /* 4096; more are closed at once */
    struct http_proxies proxies;              /* its list outlives the server */
    struct http_handler handler;
};

struct http_server;

/* Listens and serves. Errors name the cause and the fix. */
int http_server_start(const struct http_options *options, struct http_server **out,
                      struct error *err) MUST_CHECK;
uint16_t http_server_port(const struct http_server *server);
/* Requests whose head has been read. */
size_t http_server_running(const struct http_server *server);
/* From now on, new connections are closed at once while this many are open. 0 lifts the limit. */
void http_server_limit_connections(struct http_server *server, size_t count);
/* Closes the connections whose client has sent next to nothing of a large body for this long. */
void http_server_drop_stalled_uploads(struct http_server *server, int64_t stalled_ms);
/* Reads the certificate and key files again, for new connections. On failure the old pair stays in use. */
int http_server_reload_tls(struct http_server *server, struct error *err) MUST_CHECK;
/* Stops listening, gives running requests up to grace_ms, closes every connection, waits for the handlers to
 * return and frees the server. NULL is allowed. */
void http_server_stop(struct http_server *server, int64_t grace_ms);

#endif
