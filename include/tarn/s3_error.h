/* s3_error.h - how a failure looks to an S3 client. */
#ifndef TARN_S3_ERROR_H
#define TARN_S3_ERROR_H

#include "tarn/base/error.h"
#include "tarn/s3_reason.h"

/* Fails with this S3 error, and returns a negative code. The message is sent to the client, and may hold
 * users' text. */
int s3_fail(struct error *err, enum s3_reason reason, const char *format, ...) PRINTF_LIKE(3, 4);

/* The error's own reason, or else the one that its code stands for. */
enum s3_reason s3_error_reason(const struct error *err);
/* Its HTTP status. */
unsigned s3_error_status(const struct error *err);
/* "NoSuchKey". */
const char *s3_error_code(const struct error *err);
/* The error's message, except where clients depend on S3's wording, or it would tell of the node's insides.
 */
const char *s3_error_message(const struct error *err);

#endif
