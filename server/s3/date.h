/* date.h - the dates of HTTP and of S3's XML, as milliseconds since 1970, in UTC. */
#ifndef TARN_S3_DATE_H
#define TARN_S3_DATE_H

#include "tarn/base/text.h"

/* "Sun, 06 Nov 1994 08:49:37 GMT", also with a zone such as "+0000", and HTTP's two obsolete forms. */
bool date_parse_http(struct slice text, int64_t *time_ms) MUST_CHECK;
/* "1994-11-06T08:49:37Z", also with a fraction or a zone such as "+01:00", and "19941106T084937Z". */
bool date_parse_iso(struct slice text, int64_t *time_ms) MUST_CHECK;

struct short_text date_format_http(int64_t time_ms);
/* In whole seconds, so that a listing agrees with Last-Modified, as it does in S3. */
struct short_text date_format_iso(int64_t time_ms);

#endif
