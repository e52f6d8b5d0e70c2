/* forgetting.h - a run in which one store forgets again and again, in the midst of the other faults. It must
 * never vote under an id that it had then, and must be refilled with no operator. */
#ifndef TESTS_SIM_FORGETTING_H
#define TESTS_SIM_FORGETTING_H

#include <stdbool.h>

/* Before the faults begin: copies the stores while clients act, and lets the witnesses see what follows. */
void forgetting_prepare(void (*burst)(void));
/* Adds the accidents to the faults, once those have begun. */
void forgetting_begin(void);
/* Every store that has forgotten has taken a new id or is on its way out, and the catalog can change. */
bool forgetting_is_healed(void);

#endif
