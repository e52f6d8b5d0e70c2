/* link.h - a set of transfers with other nodes over kept-alive connections. One thread drives a link at a
 * time. A seam: link.c and transport.c use the network, and the simulator brings its own. */
#ifndef TARN_RPC_LINK_H
#define TARN_RPC_LINK_H

#include "tarn/peer.h"

/* What all of a node's links and its port share. Thread-safe. */
struct transport;

int transport_new(const struct peer_options *options, struct transport **out, struct error *err) MUST_CHECK;
int transport_reload_tls(struct transport *transport, struct error *err) MUST_CHECK;
/* After its links and its port. */
void transport_free(struct transport *transport);

/* It stays in place, with the bytes that it sends, until it has ended or was aborted. */
struct transfer {
    struct slice front, bulk; /* sent one after the other */
    /* The reply, piece by piece. False, with `error` set, fails the transfer. */
    bool (*receive)(struct transfer *transfer, struct slice bytes);
    /* Where the next *size bytes of the reply belong, or NULL. Bytes received there are not copied. */
    uint8_t *(*find_room)(struct transfer *transfer, size_t *size);

    bool ended;
    bool refused;
    struct error error; /* code 0 if the whole reply arrived */

    void *transport; /* the link's own */
};

struct link;

/* NULL if the system has no descriptors left. */
struct link *link_new(struct transport *transport);
/* No transfer may be running. */
void link_free(struct link *link);
void link_start(struct link *link, const char *address, struct transfer *transfer);
/* Drops a running transfer, and its connection with it. */
void link_abort(struct link *link, struct transfer *transfer);
/* Waits up to wait_ms for the network or for link_wake, and then moves every transfer along. */
void link_drive(struct link *link, int64_t wait_ms);
/* From any thread. If nobody is waiting, the next wait is cut short. */
void link_wake(struct link *link);

#endif
