/* completion.h - holds back the object that makes a folder look whole, until the folder has arrived. */
#ifndef SERVER_REPLICATE_COMPLETION_H
#define SERVER_REPLICATE_COMPLETION_H

#include "server/replicate/route.h"

/* 1 if the version of this order must wait for another key, else 0. */
int completion_must_wait(struct route *route, struct slice key, uint64_t order, struct error *err) MUST_CHECK;

#endif
