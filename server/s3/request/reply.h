/* reply.h - what an operation answers. These only take notes: nothing is sent until the step has returned,
 * and if it returns an error, that is sent instead. */
#ifndef SERVER_S3_REQUEST_REPLY_H
#define SERVER_S3_REQUEST_REPLY_H

#include "server/s3/request/request.h"

/* The value is copied; the name must last as long as the request. Content-Length is never set by hand. */
void s3_reply_header(struct s3_request *request, const char *name, struct slice value);
void s3_reply_headerf(struct s3_request *request, const char *name, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* As an HTTP date. */
void s3_reply_time(struct s3_request *request, const char *name, int64_t time_ms);

void s3_reply_empty(struct s3_request *request, unsigned status);
/* 200. Takes the buffer, and leaves it zeroed. The document starts with XML_DECLARATION. */
void s3_reply_xml(struct s3_request *request, struct buffer *document);
/* No copy: `body` lasts until the route's release. */
void s3_reply_bytes(struct s3_request *request, unsigned status, struct slice body);

/* Returns 1 with the next piece, which lasts until the next call; 0 at the end; or an error, which is logged
 * and cuts the connection. So fetch the first piece before replying, while an error can still be told. */
typedef int s3_source(struct s3_request *request, struct slice *piece, struct error *err);

/* For HEAD and 304, give the size that a GET would have, and no source. */
void s3_reply_stream(struct s3_request *request, unsigned status, uint64_t size, s3_source *source);

/* Sent only if the request fails: a header, or an element of the Error document such as Condition.
 * BucketName, Key, Resource and RequestId are there already. */
void s3_error_header(struct s3_request *request, const char *name, struct slice value);
void s3_error_detail(struct s3_request *request, const char *element, struct slice text);

#endif
