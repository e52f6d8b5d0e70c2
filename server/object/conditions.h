/* conditions.h - the conditions of writes and deletes. Pure. */
#ifndef TARN_OBJECT_CONDITIONS_H
#define TARN_OBJECT_CONDITIONS_H

#include "server/object/version.h"

/* `live` is the version that would be replaced, or NULL if there is none. */
int conditions_check_write(const struct write_conditions *conditions, const struct version *live,
                           struct error *err) MUST_CHECK;
/* `target` is the version that would be removed or hidden. No ETag matches a delete marker. */
int conditions_check_delete(const struct write_conditions *conditions, const struct version *target,
                            struct error *err) MUST_CHECK;
struct slice etag_unquoted(struct slice etag);

#endif
