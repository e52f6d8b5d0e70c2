/* attributes.h - what a writer says about an object, from a request's headers and back into a reply's. */
#ifndef SERVER_S3_OPS_ATTRIBUTES_H
#define SERVER_S3_OPS_ATTRIBUTES_H

#include "server/s3/request/request.h"
#include "tarn/object.h"

/* Names, without "x-amz-meta-", and values together. */
#define USER_METADATA_BYTES_MAX (2 * KIB)
/* Content-Type and the other standard headers together. */
#define STORED_HEADER_BYTES_MAX (8 * KIB)

/* The result lives as long as the request. */
int attributes_parse(struct s3_request *request, struct object_attributes *out, struct error *err) MUST_CHECK;

/* With the request's response-* parameters in place of what is stored. */
int attributes_render(struct s3_request *request, const struct object_attributes *attributes,
                      struct error *err) MUST_CHECK;
/* Only what a 304 repeats. */
void attributes_render_caching(struct s3_request *request, const struct object_attributes *attributes);

#endif
