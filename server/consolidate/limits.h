/* limits.h - the sizes and times of consolidation. A seam: the simulator links its own limits.c. */
#ifndef SERVER_CONSOLIDATE_LIMITS_H
#define SERVER_CONSOLIDATE_LIMITS_H

#include <stddef.h>
#include <stdint.h>

struct consolidation_limits {
    uint64_t extent_bytes;     /* a blob is closed once its members have this many */
    size_t members_max;        /* or once they are this many */
    size_t versions_per_round; /* that one change of a key repoints, besides those that share their bodies */
    size_t extents_per_batch;
    size_t batches_ahead; /* how far a pass looks beyond the work that it has handed out */
    int64_t poll_ms;
};

extern const struct consolidation_limits consolidation_limits;

#endif
