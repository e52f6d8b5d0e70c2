/* journals.h - the loss of the stores and of etcd, and a start with --recover. The promise is R6. */
#ifndef TESTS_SIM_JOURNALS_H
#define TESTS_SIM_JOURNALS_H

/* Plays the time before, the loss and the recovery. It returns once every node that is left serves. */
void journals_lose_stores(void (*burst)(void));
void journals_await_relinking(void);

#endif
