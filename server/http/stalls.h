/* stalls.h - the uploads under way, and for how long each has waited for its client. Thread-safe. */
#ifndef TARN_HTTP_STALLS_H
#define TARN_HTTP_STALLS_H

#include <stdatomic.h>
#include <stdint.h>

#include "tarn/base/thread.h"

struct stall_watch {
    struct stall_watch *next, **link;
    int socket;
    _Atomic int64_t stalled_since_ms; /* 0 while it is the server's turn */
    int64_t waited_ms;                /* since the last progress */
    uint64_t progress_bytes;
};

/* Starts zeroed. */
struct stalls {
    struct mutex lock;
    struct stall_watch *first;
};

/* The socket must stay open until stalls_forget. */
void stalls_watch(struct stalls *stalls, struct stall_watch *watch, int socket);
void stalls_forget(struct stalls *stalls, struct stall_watch *watch);

/* Around each wait for more of the body. A trickle of a few bytes does not count as progress. */
void stall_begin(struct stall_watch *watch, uint64_t received_bytes);
void stall_end(struct stall_watch *watch);

/* Shuts down the sockets that have been stalled this long. */
void stalls_drop(struct stalls *stalls, int64_t stalled_ms);

#endif
