/* ambush.h - faults at the worst moment: right after one of the steps of steps.h. The thread that took the
 * step dies there with its node, or waits while clients and jobs change what it has just seen. */
#ifndef TESTS_SIM_AMBUSH_H
#define TESTS_SIM_AMBUSH_H

/* Each call draws the steps to lie in wait for. */
void ambushes_begin(void);
/* Waits for those that are under way. */
void ambushes_end(void);

#endif
