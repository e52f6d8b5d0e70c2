/* verify.h - compares a page of a bucket's keys with their far copies. */
#ifndef SERVER_REPLICATE_VERIFY_H
#define SERVER_REPLICATE_VERIFY_H

#include "server/replicate/route.h"

#define VERIFIERS 8

/* The route has its site. It runs tasks in `slots`, and waits for them. */
int verify_page(struct route *route, struct task_slots *slots, struct verification *verification,
                struct arena *arena, struct error *err) MUST_CHECK;

#endif
