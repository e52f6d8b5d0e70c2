/* forwarding.h - who a request's client is, given the proxies between it and this server. Pure. */
#ifndef TARN_HTTP_FORWARDING_H
#define TARN_HTTP_FORWARDING_H

#include "server/http/proxy_header.h"
#include "tarn/http.h"

/* Entries of X-Forwarded-For. A request with more has no known client. */
#define FORWARDING_HOPS_MAX 32

bool proxies_include(const struct http_proxies *proxies, const struct network *address);

/* `peer` is the other end of the socket. `header` is what the connection began with; it counts only if `peer`
 * had to send one. */
struct http_client forwarding_find_client(const struct http_proxies *proxies, const struct network *peer,
                                          const struct proxy_header *header,
                                          const struct http_request *request);

#endif
