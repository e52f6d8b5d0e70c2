/* arguments.h - the headers and parameters that several operations take. Each failure is an S3 error that
 * names the argument. Results live as long as the request. */
#ifndef SERVER_S3_OPS_ARGUMENTS_H
#define SERVER_S3_OPS_ARGUMENTS_H

#include "server/s3/request/request.h"
#include "tarn/object.h"

/* From 0 to 2^31 - 1. *out stays as it is if `text` is absent or empty. */
int argument_count(struct slice text, const char *name, uint32_t *out, struct error *err) MUST_CHECK;
int argument_part_number(const struct s3_request *request, uint32_t *out, struct error *err) MUST_CHECK;
/* Absent if the request names none. */
int argument_version_id(const struct s3_request *request, struct slice *out, struct error *err) MUST_CHECK;
/* x-amz-checksum-algorithm and x-amz-checksum-type, either of which may be absent. */
int argument_checksum_algorithm(const struct s3_request *request, enum checksum_algorithm *out,
                                struct error *err) MUST_CHECK;
int argument_checksum_type(const struct s3_request *request, enum checksum_type *out,
                           struct error *err) MUST_CHECK;

/* Of the version that a write is a replica of; absent for an ordinary write. */
int argument_origin(const struct s3_request *request, struct slice *out, struct error *err) MUST_CHECK;

/* If-Match and If-None-Match. */
int argument_write_conditions(const struct s3_request *request, struct write_conditions *out,
                              struct error *err) MUST_CHECK;
/* For changes that cannot be conditional: NotImplemented if the request has a condition. */
int argument_refuse_conditions(const struct s3_request *request, struct error *err) MUST_CHECK;

#endif
