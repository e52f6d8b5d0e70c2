/* scenario.h - one seed's run, from empty drives to the verdict. */
#ifndef TESTS_SIM_SCENARIO_H
#define TESTS_SIM_SCENARIO_H

#include <stdbool.h>
#include <stdint.h>

#include "tests/sim/history.h"
#include "tests/sim/steps.h"

/* Seeds that are multiples of this have 32 nodes. */
#define LARGE_EVERY 100
/* In one seed of this many, a store forgets. */
#define FORGETTING_EVERY 4

struct verdict {
    bool passed;
    char failure[256];
    uint64_t trace;
    unsigned nodes;
    uint32_t outcomes[OUTCOME_FAILED + 1];
    struct coverage coverage;
};

/* Once per process. It fills in the verdict, and ends the process. */
_Noreturn void scenario_run(uint64_t seed, bool verbose, struct verdict *verdict);

#endif
