/* proxy_header.h - what a connection begins with under HAProxy's PROXY protocol, version 1 or 2. Pure. */
#ifndef TARN_HTTP_PROXY_HEADER_H
#define TARN_HTTP_PROXY_HEADER_H

#include "tarn/base/error.h"
#include "tarn/network.h"

/* The protocol allows 64 KiB, but is meant to fit in a TCP segment. */
#define PROXY_HEADER_BYTES_MAX 4096

struct proxy_header {
    bool has_source; /* false for a health check, and for a client that did not come over TCP */
    struct network source;
    bool client_used_tls; /* the proxy ended the client's TLS, and says so */
};

/* Returns the header's size; 0 while `input` is too short to tell, which it never is from
 * PROXY_HEADER_BYTES_MAX on; or ERR_INVALID. What follows the header is not looked at. */
int proxy_header_parse(struct slice input, struct proxy_header *out, struct error *err) MUST_CHECK;

#endif
