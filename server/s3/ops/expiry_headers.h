/* expiry_headers.h - tell a client when the lifecycle rules will remove the request's key. Each writes
 * nothing if no rule will. */
#ifndef SERVER_S3_OPS_EXPIRY_HEADERS_H
#define SERVER_S3_OPS_EXPIRY_HEADERS_H

#include "server/s3/request/request.h"
#include "tarn/multipart.h"

/* x-amz-expiration, for a current version. */
void render_expiration(struct s3_request *request, const struct object_info *object);
/* x-amz-abort-date and x-amz-abort-rule-id. */
void render_abort_date(struct s3_request *request, const struct upload_info *upload);

#endif
