/* date.h - the ways that HTTP and S3 write a time. All are UTC, in milliseconds since 1970. */
#ifndef TARN_DATE_H
#define TARN_DATE_H

#include "tarn/base/text.h"

/* "Sun, 06 Nov 1994 08:49:37 GMT" and "1994-11-06T08:49:37.000Z". Both drop the fraction, so that a listing
 * agrees with Last-Modified, as it does in S3. */
struct short_text date_format_http(int64_t time_ms);
struct short_text date_format_iso(int64_t time_ms);
/* The second with its milliseconds. */
struct short_text date_format_precise(int64_t time_ms);
/* "19941106T084937Z". */
struct short_text date_format_compact(int64_t time_ms);
/* HTTP's three forms, and "+0000" or "UTC" in place of "GMT". */
bool date_parse_http(struct slice text, int64_t *time_ms) MUST_CHECK;
/* "1994-11-06T08:49:37Z", also with a fraction, or a zone such as "+01:00". */
bool date_parse_iso(struct slice text, int64_t *time_ms) MUST_CHECK;
/* "19941106T084937Z". */
bool date_parse_compact(struct slice text, int64_t *time_ms) MUST_CHECK;

#endif
