/* link.h - a set of transfers with other nodes over kept-alive connections. One thread drives a link at a
 * time. A seam: link.c uses the network, and the simulator brings its own. */
#ifndef TARN_RPC_LINK_H
#define TARN_RPC_LINK_H

#include "tarn/base/error.h"
#include "tarn/base/slice.h"

/* All NULL for plain HTTP. */
struct link_tls {
    const char *cert_file, *key_file, *ca_file;
};

/* It stays in place, with the bytes that it sends, until it has ended or was aborted. */
struct transfer {
    struct slice front, bulk; /* sent one after the other */
    size_t expected_bytes;    /* about how long the reply will be; 0 for short */
    /* The reply, piece by piece. False fails the transfer. */
    bool (*receive)(struct transfer *transfer, struct slice bytes);
    /* Where the next *size bytes of the reply belong, or NULL. Bytes received there are not copied. */
    uint8_t *(*find_room)(struct transfer *transfer, size_t *size);

    bool ended;
    bool refused;
    struct error error; /* code 0 if the whole reply arrived */

    void *transport; /* the link's own */
};

struct link;

/* `tls` outlives the link. NULL if the system has no descriptors left. */
struct link *link_new(const struct link_tls *tls);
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
