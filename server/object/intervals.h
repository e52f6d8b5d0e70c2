/* intervals.h - sets of offsets. Pure. */
#ifndef TARN_OBJECT_INTERVALS_H
#define TARN_OBJECT_INTERVALS_H

#include "tarn/base/schema.h"

struct interval {
    uint64_t start, end;
};

/* Normal: ascending, none empty, and no two touching. Only the first two functions take any other. */
struct intervals {
    struct interval *items;
    size_t count, capacity;
};

void intervals_add(struct intervals *set, uint64_t start, uint64_t size, struct arena *arena);
void intervals_normalize(struct intervals *set);

uint64_t intervals_size(const struct intervals *set);
bool intervals_cover(const struct intervals *set, uint64_t start, uint64_t size);
bool intervals_touch(const struct intervals *set, uint64_t start, uint64_t size);
struct intervals intervals_common(const struct intervals *a, const struct intervals *b, struct arena *arena);

extern const struct codec intervals_codec;

#endif
