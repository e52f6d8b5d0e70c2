/* disaster.h - a run in which most or all of some partitions' stores are lost, and an operator follows
 * docs/operating/disasters.md: backup, new stores, re-forming, restore, scrub and resume; or, in
 * place of the first four, a start from the journals. Clients and faults go on through every step.
 * recovery_audit.h says what may come of it. */
#ifndef TESTS_SIM_DISASTER_H
#define TESTS_SIM_DISASTER_H

#include <stdbool.h>

/* It begins and ends the faults itself. `burst` lets clients act and faults strike for a moment. */
void disaster_play(void (*burst)(void), bool from_journals);

#endif
