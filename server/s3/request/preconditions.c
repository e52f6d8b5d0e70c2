#include "server/s3/request/preconditions.h"

#include "tarn/base/clock.h"
#include "tarn/date.h"

/* Clients only ever see whole seconds. */
static int64_t shown_time_ms(const struct object_info *object)
{
    return object->modified_ms - object->modified_ms % SECOND_MS;
}

enum failed_precondition preconditions_evaluate(const struct preconditions *conditions,
                                                const struct object_info *object)
{
    int64_t time_ms;

    if (conditions->if_match.data) {
        if (!etag_list_matches(conditions->if_match, object->etag))
            return FAILED_IF_MATCH;
    } else if (date_parse_http(conditions->if_unmodified_since, &time_ms) &&
               shown_time_ms(object) > time_ms) {
        return FAILED_IF_UNMODIFIED_SINCE;
    }

    if (conditions->if_none_match.data) {
        if (etag_list_matches(conditions->if_none_match, object->etag))
            return FAILED_IF_NONE_MATCH;
    } else if (date_parse_http(conditions->if_modified_since, &time_ms) && shown_time_ms(object) <= time_ms) {
        return FAILED_IF_MODIFIED_SINCE;
    }
    return FAILED_NONE;
}

const char *precondition_name(enum failed_precondition condition)
{
    static const char *const names[] = {
        [FAILED_NONE] = "",
        [FAILED_IF_MATCH] = "If-Match",
        [FAILED_IF_UNMODIFIED_SINCE] = "If-Unmodified-Since",
        [FAILED_IF_NONE_MATCH] = "If-None-Match",
        [FAILED_IF_MODIFIED_SINCE] = "If-Modified-Since",
    };

    return names[condition];
}

bool precondition_range_applies(struct slice if_range, const struct object_info *object)
{
    int64_t time_ms;

    if (!if_range.data)
        return true;
    if (date_parse_http(if_range, &time_ms))
        return time_ms == shown_time_ms(object);
    return etag_list_matches(if_range, object->etag);
}
