/* acceptor.h - accepts connections in libmicrohttpd's place, to take the PROXY header off those of trusted
 * proxies before HTTP or TLS sees a byte. One thread serves all, and waits for none. Thread-safe. */
#ifndef TARN_HTTP_ACCEPTOR_H
#define TARN_HTTP_ACCEPTOR_H

#include <microhttpd.h>

#include "server/http/forwarding.h"

struct acceptor;

/* All three arguments outlive it. Nothing is accepted until acceptor_start. */
struct acceptor *acceptor_new(int listener, const struct http_proxies *proxies, struct MHD_Daemon *daemon);
int acceptor_start(struct acceptor *acceptor, struct error *err) MUST_CHECK;
/* What the open connection on this socket began with. Zeroes if it had to send nothing. */
struct proxy_header acceptor_header_of(struct acceptor *acceptor, int socket);
/* Shuts the listener down, and hands over no more connections. */
void acceptor_stop(struct acceptor *acceptor);
/* After the daemon has stopped. NULL is allowed. */
void acceptor_free(struct acceptor *acceptor);

#endif
