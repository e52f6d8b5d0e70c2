/* network.h - IP addresses and CIDR ranges. Pure. */
#ifndef TARN_NETWORK_H
#define TARN_NETWORK_H

#include <netinet/in.h>

#include "tarn/base/scope.h"
#include "tarn/base/slice.h"

/* An address is a network with all of its bits. What lies in ::ffff:0:0/96 is always held as IPv4, which is
 * how a socket that listens on both families reports such a client. */
struct network {
    bool is_v6;
    uint8_t bits;
    uint8_t bytes[16];
};

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

/* From 4 or 16 bytes. */
struct network network_of_bytes(struct slice address);
/* Of AF_INET or AF_INET6. */
struct network network_of_socket(const struct sockaddr *address);
/* "10.0.0.1", "10.0.0.0/8" or "fd00::/8". A zone, as in "fe80::1%eth0", is dropped. */
bool network_parse(struct slice text, struct network *out) MUST_CHECK;
/* The same, but no range. */
bool network_parse_address(struct slice text, struct network *out) MUST_CHECK;
bool network_contains(const struct network *network, const struct network *address);
struct address_text network_address_text(const struct network *address);

#endif
