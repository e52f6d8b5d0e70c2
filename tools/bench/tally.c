#include "tools/bench/tally.h"

#include "tarn/base/scope.h"

void tally_add(struct tally *tally, int64_t duration_us)
{
    uint64_t scaled = (uint64_t)duration_us, bucket = 0;

    for (; scaled >= 2ULL * TALLY_STEPS; scaled /= 2)
        bucket += TALLY_STEPS;
    tally->buckets[MIN(bucket + scaled, TALLY_BUCKETS - 1)]++;
    tally->requests++;
}

static double middle_us(unsigned bucket)
{
    unsigned halvings = bucket < TALLY_STEPS ? 0 : bucket / TALLY_STEPS - 1;

    return (bucket - halvings * TALLY_STEPS + 0.5) * (double)(1ULL << halvings);
}

double tally_percentile_ms(const struct tally *tally, unsigned percent)
{
    uint64_t rank = (tally->requests * percent + 99) / 100, seen = 0;

    for (unsigned bucket = 0; rank > 0 && bucket < TALLY_BUCKETS; bucket++) {
        seen += tally->buckets[bucket];
        if (seen >= rank)
            return middle_us(bucket) / 1000;
    }
    return 0;
}
