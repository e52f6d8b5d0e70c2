/* cors.h - a bucket's CORS rules. They are matched in the form in which the catalog keeps them. Pure. */
#ifndef SERVER_S3_DOCUMENTS_CORS_H
#define SERVER_S3_DOCUMENTS_CORS_H

#include "server/s3/request/request.h"

/* From a CORSConfiguration document to the stored form, and back. */
int cors_encode(struct slice document, struct arena *arena, struct buffer *out, struct error *err) MUST_CHECK;
void cors_write_document(struct slice stored, struct buffer *xml);

/* The first rule that fits the request's Origin and Access-Control-Request-* headers, or the absent slice. */
struct slice cors_find_rule(struct slice stored, const struct http_request *http);
/* Adds what that rule tells the browser to the reply, whatever its status. */
void cors_add_headers(struct slice stored, struct http_request *http);

#endif
