/* s3_reason.h - the S3 error that a failure stands for, carried in error.reason. One table in server/s3 gives
 * each its name and status. The values are never stored or sent. */
#ifndef TARN_S3_REASON_H
#define TARN_S3_REASON_H

enum s3_reason {
    S3_NO_REASON,
    S3_ACCESS_DENIED,
    S3_BAD_DIGEST,
    S3_BUCKET_ALREADY_EXISTS,
    S3_BUCKET_ALREADY_OWNED_BY_YOU,
    S3_BUCKET_NOT_EMPTY,
    S3_CONDITIONAL_REQUEST_CONFLICT,
    S3_ENTITY_TOO_LARGE,
    S3_ENTITY_TOO_SMALL,
    S3_INCOMPLETE_BODY,
    S3_INVALID_ARGUMENT,
    S3_INVALID_PART,
    S3_INVALID_PART_NUMBER,
    S3_INVALID_PART_ORDER,
    S3_INVALID_RANGE,
    S3_INVALID_REQUEST,
    S3_MALFORMED_XML,
    S3_METHOD_NOT_ALLOWED,
    S3_NO_SUCH_BUCKET,
    S3_NO_SUCH_KEY,
    S3_NO_SUCH_UPLOAD,
    S3_NO_SUCH_VERSION,
    S3_OPERATION_ABORTED,
    S3_QUOTA_EXCEEDED,
    S3_TOO_MANY_BUCKETS,
};

#endif
