/* port.h - the peer port. A seam: port.c uses the network, and the simulator brings its own. */
#ifndef TARN_RPC_PORT_H
#define TARN_RPC_PORT_H

#include "server/rpc/link.h"
#include "server/rpc/service.h"
#include "tarn/base/clock.h"

/* A handshake may take the longer time, or only the shorter while others wait for its place. */
#define PORT_HANDSHAKE_MS_MIN SECOND_MS
#define PORT_HANDSHAKE_MS_MAX (5 * SECOND_MS)
#define PORT_HANDSHAKES_MAX 256
#define PORT_IDLE_MS_MAX MINUTE_MS

struct peer_port;

int peer_port_start(struct service *service, struct transport *transport, const char *address,
                    struct peer_port **out, struct error *err) MUST_CHECK;
/* Waits for running handlers. NULL is allowed. */
void peer_port_stop(struct peer_port *port);

#endif
