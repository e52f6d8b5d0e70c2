#include "tools/bench/pattern.h"

#include <stdlib.h>

#include "tarn/base/bytes.h"
#include "tarn/base/memory.h"

/* A prime, so that no misplaced block, stripe or part lines up with itself. It fits in the CPU's cache, and
 * exceeds the window of gzip and LZ4. */
#define RING_BYTES 1048573

uint64_t pattern_scramble(uint64_t number)
{
    number = (number + 1) * 0x9e3779b97f4a7c15;
    number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9;
    number = (number ^ number >> 27) * 0x94d049bb133111eb;
    return number ^ number >> 31;
}

void pattern_init(struct pattern *pattern, uint64_t seed)
{
    pattern->ring = memory_zeroed(RING_BYTES + sizeof seed, 1);
    for (size_t at = 0; at < RING_BYTES; at += sizeof seed)
        store_le64(pattern->ring + at, pattern_scramble(seed + at));
}

void pattern_release(struct pattern *pattern)
{
    free(pattern->ring);
    pattern->ring = NULL;
}

static struct slice run_at(const struct pattern *pattern, uint64_t position, size_t size)
{
    return slice_take(slice_skip(slice_of(pattern->ring, RING_BYTES), position % RING_BYTES), size);
}

void pattern_fill(const struct pattern *pattern, uint64_t position, uint8_t *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        struct slice run = run_at(pattern, position + done, size - done);

        memcpy(out + done, run.data, run.size);
        done += run.size;
    }
}

size_t pattern_match(const struct pattern *pattern, uint64_t position, struct slice bytes)
{
    size_t done = 0;

    while (done < bytes.size) {
        struct slice run = run_at(pattern, position + done, bytes.size - done);

        if (memcmp(bytes.data + done, run.data, run.size) != 0) {
            for (const uint8_t *expected = run.data; *expected == bytes.data[done]; expected++)
                done++;
            break;
        }
        done += run.size;
    }
    return done;
}
