/* campaign.h - runs many seeds, each in a process of its own. */
#ifndef TESTS_SIM_CAMPAIGN_H
#define TESTS_SIM_CAMPAIGN_H

#include "tests/sim/scenario.h"

struct campaign {
    uint64_t first, seeds;
    uint64_t step;         /* from one seed to the next; 0 is 1 */
    uint64_t failures_max; /* then it stops; 0: never */
    bool verbose;

    /* Results. */
    uint64_t run, large, failed;
    uint64_t outcomes[OUTCOME_FAILED + 1];
    struct coverage coverage;
    uint64_t trace; /* of the last seed */
};

/* Prints a line for each seed that fails, and one for the whole. */
void campaign_run(struct campaign *campaign);

#endif
