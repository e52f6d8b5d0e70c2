/* lifecycle.h - the job that applies buckets' lifecycle rules. */
#ifndef SERVER_LIFECYCLE_LIFECYCLE_H
#define SERVER_LIFECYCLE_LIFECYCLE_H

#include "tarn/scheduler.h"

void lifecycle_register(const struct job_context *context);

#endif
