/* tally.h - counts requests, their bytes and their times. Zero-initialise it. Thread-safe. */
#ifndef TOOLS_BENCH_TALLY_H
#define TOOLS_BENCH_TALLY_H

#include <stdatomic.h>
#include <stdint.h>

/* Each doubling of the time has this many buckets, so a percentile is within 1%. */
#define TALLY_STEPS 64
#define TALLY_BUCKETS (40 * TALLY_STEPS)

struct tally {
    atomic_uint_fast64_t requests, bytes;
    atomic_uint_fast64_t buckets[TALLY_BUCKETS];
};

void tally_add(struct tally *tally, int64_t duration_us);
/* 0 if there were no requests. */
double tally_percentile_ms(const struct tally *tally, unsigned percent);

#endif
