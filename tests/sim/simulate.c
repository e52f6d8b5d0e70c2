/* simulate.c - with no arguments, a quick run for `make check`; with some, any range of seeds. */
#include <stdio.h>

#include "tarn/base/text.h"
#include "tests/sim/campaign.h"
#include "tests/unit/unit.h"

#ifdef __SANITIZE_ADDRESS__
#define QUICK_SEEDS 10
#else
#define QUICK_SEEDS 40
#endif

static struct campaign run_seeds(uint64_t first, uint64_t seeds)
{
    struct campaign campaign = {.first = first, .seeds = seeds};

#ifdef __SANITIZE_THREAD__
    skip(); /* there is one thread, and ThreadSanitizer cannot follow its changes of stack */
#endif
    campaign_run(&campaign);
    assert_int_equal(campaign.failed, 0);
    return campaign;
}

static void the_first_seeds_pass(void **state)
{
    struct campaign campaign = run_seeds(1, QUICK_SEEDS);

    (void)state;
    /* Or the faults are too harsh, or too mild, to show anything. */
    assert_true(campaign.outcomes[OUTCOME_DONE] > 50ULL * QUICK_SEEDS);
    assert_true(campaign.outcomes[OUTCOME_REFUSED] > 0);
    assert_true(campaign.outcomes[OUTCOME_UNKNOWN] > 0);
}

static void a_seed_with_32_nodes_passes(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    skip(); /* too slow */
#endif
    assert_int_equal(run_seeds(LARGE_EVERY, 1).large, 1);
}

static void a_seed_repeats_its_trace(void **state)
{
    uint64_t previous = 0;

    (void)state;
    for (uint64_t seed = 1; seed <= 2; seed++) {
        uint64_t trace = run_seeds(seed, 1).trace;

        assert_int_equal(run_seeds(seed, 1).trace, trace);
        assert_int_not_equal(trace, previous);
        previous = trace;
    }
}

static bool parse_arguments(char **arguments, struct campaign *campaign)
{
    for (; *arguments; arguments++) {
        struct slice name = slice_from(*arguments);
        uint64_t *number = slice_is(name, "--first")        ? &campaign->first
                           : slice_is(name, "--seeds")      ? &campaign->seeds
                           : slice_is(name, "--step")       ? &campaign->step
                           : slice_is(name, "--stop-after") ? &campaign->failures_max
                                                            : NULL;

        if (slice_is(name, "--verbose"))
            campaign->verbose = true;
        else if (!number || !arguments[1] || !text_parse_u64(slice_from(*++arguments), number))
            return false;
    }
    return true;
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_seeds_pass),
        cmocka_unit_test(a_seed_with_32_nodes_passes),
        cmocka_unit_test(a_seed_repeats_its_trace),
    };
    struct campaign campaign = {.first = 1, .seeds = 1};

    if (count == 1)
        return cmocka_run_group_tests(tests, NULL, NULL);
    if (!parse_arguments(arguments + 1, &campaign)) {
        (void)fputs(
            "Usage: simulate [--first SEED] [--seeds COUNT] [--step N] [--stop-after FAILURES] [--verbose]\n",
            stderr);
        return 2;
    }
    campaign_run(&campaign);
    return campaign.failed > 0;
}
