/* emptying.h - the last act of a run: clients delete everything, and all space must return. */
#ifndef TESTS_SIM_EMPTYING_H
#define TESTS_SIM_EMPTYING_H

/* In calm weather, and once the ledger has been judged. */
void emptying_play(void);

#endif
