/* port.h - the peer port. A seam: port.c serves HTTP, and the simulator brings its own. */
#ifndef TARN_RPC_PORT_H
#define TARN_RPC_PORT_H

#include "server/rpc/link.h"
#include "server/rpc/service.h"

struct peer_port;

int peer_port_start(struct service *service, const char *address, const struct link_tls *tls,
                    struct peer_port **out, struct error *err) MUST_CHECK;
int peer_port_reload_tls(struct peer_port *port, struct error *err) MUST_CHECK;
/* Waits for running handlers. NULL is allowed. */
void peer_port_stop(struct peer_port *port);

#endif
