/* pattern.h - the bytes of every object: one random ring, entered at a place that follows from the object.
 * So making them is a memcpy, and checking them a memcmp. Thread-safe once made. */
#ifndef TOOLS_BENCH_PATTERN_H
#define TOOLS_BENCH_PATTERN_H

#include "tarn/base/slice.h"

struct pattern {
    uint8_t *ring;
};

void pattern_init(struct pattern *pattern, uint64_t seed);
void pattern_release(struct pattern *pattern);
/* `position` is the object's origin plus an offset in it. */
void pattern_fill(const struct pattern *pattern, uint64_t position, uint8_t *out, size_t size);
/* How many bytes match before the first that does not. */
size_t pattern_match(const struct pattern *pattern, uint64_t position, struct slice bytes);
/* Turns consecutive numbers into unrelated ones. */
uint64_t pattern_scramble(uint64_t number);

#endif
