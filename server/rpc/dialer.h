/* dialer.h - finds a node's address and connects to it. Nothing here blocks. */
#ifndef TARN_RPC_DIALER_H
#define TARN_RPC_DIALER_H

#include <netinet/in.h>

#include "tarn/base/thread.h"

#define ENDPOINTS_MAX 4

struct endpoints {
    size_t count;
    union endpoint {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } items[ENDPOINTS_MAX];
};

/* A HOST:PORT, and what it was last found to mean. A name is looked up on a thread. Thread-safe. */
struct location {
    char *host, *port;
    struct mutex lock;
    struct endpoints endpoints;
    bool is_numeric, is_looking;
    int failure; /* of the last look-up, as getaddrinfo gives it */
    int64_t looked_ms;
    struct thread *lookup;
};

/* On zeroed storage. */
void location_init(struct location *location, const char *address);
/* Waits for a running look-up. */
void location_release(struct location *location);

/* One attempt to connect. Set `location`, and `socket` to -1; zero the rest. */
struct dial {
    struct location *location;
    int socket; /* to poll for POLLOUT; -1 while the name is looked up. The owner closes it. */
    struct endpoints endpoints;
    size_t tried, refusals;
    int64_t give_up_ms;
};

/* 1 once `socket` is connected, 0 until then. Call it now and then also if nothing happens. */
int dial_advance(struct dial *dial, struct error *err) MUST_CHECK;
/* After a failure: nothing listens at any of the addresses. */
bool dial_was_refused(const struct dial *dial);

#endif
