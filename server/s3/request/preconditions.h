/* preconditions.h - what a read, or the source of a copy, is conditional on (RFC 9110, section 13). Pure. */
#ifndef SERVER_S3_REQUEST_PRECONDITIONS_H
#define SERVER_S3_REQUEST_PRECONDITIONS_H

#include "tarn/object.h"

/* Header values. Absent ones ask nothing, and neither does a date that cannot be read. */
struct preconditions {
    struct slice if_match, if_unmodified_since;
    struct slice if_none_match, if_modified_since;
};

enum failed_precondition {
    FAILED_NONE,
    FAILED_IF_MATCH,
    FAILED_IF_UNMODIFIED_SINCE,
    FAILED_IF_NONE_MATCH,
    FAILED_IF_MODIFIED_SINCE,
};

/* The first that does not hold. An ETag condition takes the place of the date condition of its kind. */
enum failed_precondition preconditions_evaluate(const struct preconditions *conditions,
                                                const struct object_info *object);
/* "If-Match". */
const char *precondition_name(enum failed_precondition condition);
/* Whether a Range still applies. `if_range` may be absent. */
bool precondition_range_applies(struct slice if_range, const struct object_info *object);

#endif
