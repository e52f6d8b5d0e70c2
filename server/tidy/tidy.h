/* tidy.h - the job that clears what crashes and deleted buckets left of uploads. */
#ifndef SERVER_TIDY_TIDY_H
#define SERVER_TIDY_TIDY_H

#include "tarn/scheduler.h"

void tidy_register(const struct job_context *context);

#endif
