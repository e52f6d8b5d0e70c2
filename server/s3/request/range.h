/* range.h - byte ranges, as headers spell them. */
#ifndef SERVER_S3_REQUEST_RANGE_H
#define SERVER_S3_REQUEST_RANGE_H

#include "tarn/object.h"

/* Sets the span of `query` from a Range header. As in S3, several ranges, or another unit, ask for the whole
 * object. A single range that makes no sense gets a span that nothing satisfies: some clients would take a
 * whole object for the bytes that they asked for. */
void range_parse(struct slice header, struct object_query *query);

/* The same for x-amz-copy-source-range, which must be "bytes=first-last"; else InvalidArgument. */
int range_parse_copy(struct slice header, struct object_query *query, struct error *err) MUST_CHECK;

#endif
