/* lookup.h - finds the version that a request names by its key and versionId. */
#ifndef SERVER_S3_OPS_LOOKUP_H
#define SERVER_S3_OPS_LOOKUP_H

#include "server/s3/request/preconditions.h"
#include "server/s3/request/request.h"

/* object_open and s3_authorize_found, with the key and the version id of `query` taken from the request. If
 * it meets a delete marker, the error's headers say so. Release the view after a failure too. */
int lookup_version(struct s3_request *request, struct object_query query, struct object_view *view,
                   struct error *err) MUST_CHECK;

/* object_amend likewise. It is authorised on the version that it changes, before its own `check`. */
int lookup_and_amend(struct s3_request *request, const struct object_amendment *amendment,
                     struct error *err) MUST_CHECK;

/* The request's four conditional headers, each with `prefix` before its name. */
struct preconditions lookup_preconditions(struct s3_request *request, const char *prefix);
/* Fails with PreconditionFailed, and names the condition with `prefix` before it. */
int lookup_fail_precondition(struct s3_request *request, const char *prefix,
                             enum failed_precondition condition, struct error *err);

#endif
