/* peers.h - what a node's fanouts share. */
#ifndef TARN_RPC_PEERS_H
#define TARN_RPC_PEERS_H

#include <stdatomic.h>

#include "server/rpc/channel.h"
#include "server/rpc/port.h"
#include "tarn/base/worker.h"

struct peers {
    struct transport *transport;
    struct service service;
    struct listener listeners[PEER_METHODS_END];
    struct peer_table table;
    struct channels *channels;
    struct peer_port *port;
    /* For calls to this node; apart for the same reason as the service's pools. */
    struct workers *record_workers, *other_workers;

    struct mutex lock;
    struct condition quiet;
    size_t local_calls;
    atomic_bool stopped;
    _Atomic uint64_t calls_started[PEER_RANGES][2]; /* to the others, and to itself */
};

/* Brackets a call to this node, so that peers_stop can wait for it. False once the node has stopped. */
bool peers_enter(struct peers *peers);
void peers_leave(struct peers *peers);

#endif
