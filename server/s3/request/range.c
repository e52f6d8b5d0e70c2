#include "server/s3/request/range.h"

#include "tarn/base/text.h"
#include "tarn/s3_error.h"

/* A position too large for 64 bits is just as far past the end as the largest that fits. */
static bool parse_position(struct slice text, uint64_t *out)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
    if (!text_parse_u64(text, out))
        *out = UINT64_MAX;
    return text.size > 0;
}

static bool cut_single_range(struct slice header, struct slice *range)
{
    struct slice unit, others;

    return slice_cut(header, '=', &unit, range) && slice_is_nocase(slice_trim(unit), "bytes") &&
           !slice_cut(slice_trim(*range), ',', range, &others);
}

static bool parse_span(struct slice range, struct object_query *query)
{
    struct slice first, last;

    if (!slice_cut(range, '-', &first, &last))
        return false;
    if (first.size == 0) {
        query->span = SPAN_SUFFIX;
        return parse_position(last, &query->suffix_size) && query->suffix_size > 0;
    }
    query->span = SPAN_RANGE;
    query->last = UINT64_MAX;
    return parse_position(first, &query->first) && (last.size == 0 || parse_position(last, &query->last)) &&
           query->first <= query->last;
}

void range_parse(struct slice header, struct object_query *query)
{
    struct slice range;

    if (!cut_single_range(header, &range)) {
        query->span = SPAN_WHOLE;
    } else if (!parse_span(range, query)) {
        query->span = SPAN_RANGE;
        query->first = query->last = UINT64_MAX;
    }
}

int range_parse_copy(struct slice header, struct object_query *query, struct error *err)
{
    struct slice range;

    if (!cut_single_range(header, &range) || !parse_span(range, query) || query->span != SPAN_RANGE ||
        query->last == UINT64_MAX)
        return s3_fail(err, S3_INVALID_ARGUMENT,
                       "The x-amz-copy-source-range value must be of the form bytes=first-last, where "
                       "first and last are the zero-based offsets of the first and last bytes to copy");
    return 0;
}
