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

/* The common ones alone: any change of the code deals the seeds' fates anew. */
static void assert_steps_are_reached(const struct coverage *counts)
{
    static const enum step steps[] = {STEP_FREEZE,       STEP_ADOPT,  STEP_FINISH_FREEZE, STEP_NAME,
                                      STEP_NAME_IN_PART, STEP_CREATE, STEP_REPOINT,       STEP_NARROW,
                                      STEP_REWRITE,      STEP_CLOSE,  STEP_FORGET};

    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (counts->of[steps[i]][SEQUEL_ANY] == 0)
            fail_msg("in no seed %s", step_name(steps[i]));
    for (enum sequel sequel = SEQUEL_CRASH; sequel < SEQUELS; sequel++) {
        uint64_t ambushes = 0;

        for (size_t step = 0; step < STEPS; step++)
            ambushes += counts->of[step][sequel];
        assert_true(ambushes > 0);
    }
}

static void the_first_seeds_pass(void **state)
{
    struct campaign campaign = run_seeds(1, QUICK_SEEDS);

    (void)state;
    /* Or the faults are too harsh, or too mild, to show anything. */
    assert_true(campaign.outcomes[OUTCOME_DONE] > 50ULL * QUICK_SEEDS);
    assert_true(campaign.outcomes[OUTCOME_REFUSED] > 0);
    assert_true(campaign.outcomes[OUTCOME_UNKNOWN] > 0);
    if (QUICK_SEEDS > 10)
        assert_steps_are_reached(&campaign.coverage);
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

static bool parse_arguments(char **arguments, struct campaign *campaign, bool *counts)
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
        else if (slice_is(name, "--counts"))
            *counts = true;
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
    bool counts = false;

    if (count == 1)
        return cmocka_run_group_tests(tests, NULL, NULL);
    if (!parse_arguments(arguments + 1, &campaign, &counts)) {
        (void)fputs("Usage: simulate [--first SEED] [--seeds COUNT] [--step N] [--stop-after FAILURES] "
                    "[--counts] [--verbose]\n",
                    stderr);
        return 2;
    }
    campaign_run(&campaign);
    if (counts)
        coverage_print(&campaign.coverage);
    return campaign.failed > 0;
}
