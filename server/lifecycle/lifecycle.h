/* lifecycle.h - the job that applies buckets' lifecycle rules. */
#ifndef SERVER_LIFECYCLE_LIFECYCLE_H
#define SERVER_LIFECYCLE_LIFECYCLE_H

#include "tarn/object.h"

struct expirer;

int expirer_start(struct cluster *cluster, struct objects *objects, struct expirer **out,
                  struct error *err) MUST_CHECK;
/* Waits for the step that is running. NULL is allowed. */
void expirer_stop(struct expirer *expirer);

#endif
