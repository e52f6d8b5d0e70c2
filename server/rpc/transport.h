/* transport.h - what a node's links and its port share: its credentials, and the connections that are idle.
 * Any link may take those, so a node shakes hands only when it has more calls running than ever lately.
 * Thread-safe. */
#ifndef TARN_RPC_TRANSPORT_H
#define TARN_RPC_TRANSPORT_H

#include "server/rpc/stream.h"

const struct credentials *transport_credentials(const struct transport *transport);
/* An idle stream to this address, or else a new one. */
struct stream *transport_take_stream(struct transport *transport, const char *address);
/* It must be idle. */
void transport_keep_stream(struct transport *transport, struct stream *stream);

#endif
