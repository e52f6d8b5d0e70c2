/* relink.h - the job that runs a pass when it is asked to. */
#ifndef SERVER_RELINK_RELINK_H
#define SERVER_RELINK_RELINK_H

#include "tarn/relink.h"
#include "tarn/scheduler.h"

/* The scheduler owns the result. */
struct relinker *relink_register(const struct job_context *context);

#endif
