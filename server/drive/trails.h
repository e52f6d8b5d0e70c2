/* trails.h - notices objects that are read in a row, and says how far to read ahead of them. Thread-safe.
 *
 * A trail is a stretch of a segment that recent reads have covered without a gap, in any order and from any
 * node. Random reads hardly ever make one, so they have nothing read ahead. */
#ifndef TARN_DRIVE_TRAILS_H
#define TARN_DRIVE_TRAILS_H

#include "tarn/base/thread.h"

#define TRAILS_MAX 32
/* Reading ahead begins once this many requests lie in a trail. */
#define TRAIL_REQUESTS_MIN 6

struct trail {
    uint64_t segment; /* 0: unused */
    uint64_t start, end;
    uint64_t ahead_end; /* of what has been read ahead */
    uint64_t read_bytes;
    uint32_t requests;
    uint64_t used; /* the lowest is replaced first */
};

/* Zero-initialise it. */
struct trails {
    struct mutex lock;
    uint64_t steps;
    struct trail of[TRAILS_MAX];
};

/* A read that has been served. Offsets are in the segment. */
struct trail_step {
    uint64_t segment, start, end;
    uint64_t limit;    /* the end of its shard */
    bool ends_request; /* and is not an early piece of a long one */
};

/* Returns how many bytes to read ahead now, from *from on: as many as were read in the trail, up to
 * `bytes_max`.
 */
uint64_t trails_follow(struct trails *trails, const struct trail_step *step, uint64_t bytes_max,
                       uint64_t *from);

#endif
