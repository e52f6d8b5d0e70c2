/* support.h - what these tests share: two assertions, and random numbers that TARN_TEST_SEED replays. */
#ifndef TARN_TESTS_OBJECT_SUPPORT_H
#define TARN_TESTS_OBJECT_SUPPORT_H

#include "tests/unit/unit.h"

#include <stdlib.h>

#include "tarn/base/error.h"
#include "tarn/base/random.h"

#define assert_ok(call)                             \
    do {                                            \
        struct error err = {0};                     \
        if ((call) < 0)                             \
            fail_msg("%s: %s", #call, err.message); \
    } while (0)

#define assert_refused(call, why)            \
    do {                                     \
        struct error err = {0};              \
        assert_true((call) < 0);             \
        assert_int_equal(err.reason, (why)); \
    } while (0)

static inline uint64_t seed_choose(void)
{
    const char *given = getenv("TARN_TEST_SEED");
    uint64_t seed = given ? strtoull(given, NULL, 10) : random_u64();

    print_message("TARN_TEST_SEED=%llu\n", (unsigned long long)seed);
    return seed;
}

static inline size_t seed_below(uint64_t *state, size_t bound)
{
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (size_t)(*state >> 33) % bound;
}

#endif
