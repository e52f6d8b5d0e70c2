/* random.h - unpredictable numbers, fit for ids and secrets. Thread-safe. A seam: the simulator seeds its
 * own. */
#ifndef TARN_BASE_RANDOM_H
#define TARN_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

void random_fill(void *out, size_t size);

static inline uint64_t random_u64(void)
{
    uint64_t value;

    random_fill(&value, sizeof value);
    return value;
}

/* From 0 to bound - 1. */
static inline uint64_t random_below(uint64_t bound)
{
    return random_u64() % bound;
}

#endif
