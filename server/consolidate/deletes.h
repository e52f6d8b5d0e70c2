/* deletes.h - lets a request wait for the deletes that came just before it. An extent learns of a delete only
 * once the GC has removed the key's entry, which is after the reclaim grace. */
#ifndef SERVER_CONSOLIDATE_DELETES_H
#define SERVER_CONSOLIDATE_DELETES_H

#include "tarn/scheduler.h"

void deletes_serve(const struct job_context *context);
/* Waits a minute at most, and not at all if the grace would outlast that. What it misses waits for a later
 * pass. */
void deletes_await(const struct job_context *context, int64_t reclaim_grace_ms);

#endif
