/* request.h - one S3 request, as an operation sees it. One thread uses it at a time, and everything that it
 * points to lasts until the route's release has returned. */
#ifndef TARN_S3_REQUEST_H
#define TARN_S3_REQUEST_H

#include "server/s3/error.h"
#include "server/s3/route.h"
#include "tarn/digest.h"
#include "tarn/s3.h"

#define S3_KEY_BYTES_MAX 1024

struct s3_body {
    uint64_t size;      /* decoded; a stream's is known from `begin` on */
    struct slice bytes; /* S3_BODY_BUFFERED */
    /* The checksum that the client sends in a header or a trailer, known from `begin` on; or CHECKSUM_NONE.
     */
    enum checksum_algorithm sent_algorithm;
    /* A stream's `begin` may set this, to have a checksum computed where the client sends none. */
    enum checksum_algorithm fallback_algorithm;
    bool has_content_md5;
    /* For a stream's `run`. The checksum is of sent_algorithm, or else of fallback_algorithm. */
    struct checksum md5;
    struct checksum checksum;
};

struct s3_field {
    const char *name;
    struct slice value;
};

/* Filled through reply.h. */
struct s3_reply {
    unsigned status;
    VECTOR(struct s3_field) headers;
    struct slice body;
    struct buffer owned_body;
    bool streamed;
    uint64_t stream_size;
    int (*source)(struct s3_request *request, struct slice *piece, struct error *err);
    VECTOR(struct s3_field) error_headers;
    VECTOR(struct s3_field) error_details;
};

struct s3_request {
    struct arena arena;
    struct session session; /* session.bucket is the request's bucket */
    struct objects *objects;
    const char *region;
    const struct s3_route *route;
    char id[17];

    enum http_method method;
    bool secure;
    bool virtual_host;
    struct slice bucket; /* absent for the service */
    struct slice key;    /* absent for a bucket; else UTF-8, of 1 to S3_KEY_BYTES_MAX bytes */
    struct query query;
    /* Sorted by name, and repeats are joined by commas. A presigned URL's x-amz-* parameters are among them,
     * and Content-Encoding is without "aws-chunked". */
    struct http_header *headers;
    size_t header_count;

    struct principal principal;
    struct s3_body body;
    struct s3_reply reply;
    void *state; /* the route's; starts as NULL */
};

/* Both give the absent slice if there is none. Header names are in lower case. */
struct slice s3_header(const struct s3_request *request, const char *name);
struct slice s3_query(const struct s3_request *request, const char *name);

/* For what the route's action does not cover, such as each key of a DeleteObjects. AccessDenied if not. */
int s3_authorize(const struct s3_request *request, enum s3_action action, struct slice key,
                 struct error *err) MUST_CHECK;
/* A second session, on the bucket that a copy reads from, in which the principal may read `key`. It ends with
 * the request. At most once for each request. */
int s3_open_source(struct s3_request *request, struct slice bucket, struct slice key, struct session **out,
                   struct error *err) MUST_CHECK;

#endif
