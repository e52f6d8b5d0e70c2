/* attempts.h - the latest first calls, so that a writer can abandon a shard whose place it never learnt.
 * The abandon may overtake the call. What is forgotten here is left to the idle limit and the orphan sweep.
 * Its owner locks it. */
#ifndef TARN_DRIVE_ATTEMPTS_H
#define TARN_DRIVE_ATTEMPTS_H

#include "tarn/shard.h"

#define ATTEMPTS_PLACED_MAX 4096
#define ATTEMPTS_ABANDONED_MAX 256

struct attempt {
    uint64_t id, segment, offset;
};

/* Two rings. Zero-initialise it. An id of 0 is no attempt's. */
struct attempts {
    struct attempt placed[ATTEMPTS_PLACED_MAX];
    uint64_t abandoned[ATTEMPTS_ABANDONED_MAX];
    size_t placed_count, abandoned_count;
};

/* False if the attempt was abandoned already. */
bool attempts_note_place(struct attempts *attempts, uint64_t id, const struct shard_location *location);
/* If the attempt has its place by now, it sets the segment and the offset, and returns true. */
bool attempts_abandon(struct attempts *attempts, uint64_t id, struct shard_location *location);

#endif
