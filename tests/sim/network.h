/* network.h - the simulated network, behind link.h and port.h. The weather sets its drops and delays. */
#ifndef TESTS_SIM_NETWORK_H
#define TESTS_SIM_NETWORK_H

#include "tests/sim/world.h"

/* Nothing passes in this direction until then. */
void network_cut(const struct machine *from, const struct machine *to, int64_t until_us);
void network_heal(void);

#endif
