/* pack.h - moves collected sources into an extent: a new one, or a small one of their bucket. */
#ifndef SERVER_CONSOLIDATE_PACK_H
#define SERVER_CONSOLIDATE_PACK_H

#include "server/consolidate/sources.h"

/* Failures are noted in the task. True if some source of the last key has moved. */
bool pack_sources(struct batch_task *task, struct session *session, struct sources *sources);

#endif
