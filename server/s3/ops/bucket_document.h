/* bucket_document.h - replaces one of the settings that the catalog keeps for the request's bucket. */
#ifndef SERVER_S3_OPS_BUCKET_DOCUMENT_H
#define SERVER_S3_OPS_BUCKET_DOCUMENT_H

#include "server/s3/request/request.h"

/* An empty value removes it. Returns once that holds on every node. */
int bucket_document_set(struct s3_request *request, enum bucket_document document, struct slice value,
                        struct error *err) MUST_CHECK;

/* Whether the value goes with the bucket's other settings. It may run several times. */
typedef int bucket_document_check(const struct catalog *catalog, const struct bucket_entry *bucket,
                                  struct slice value, struct error *err);

/* The same, and atomically with the check. */
int bucket_document_set_if(struct s3_request *request, enum bucket_document document, struct slice value,
                           bucket_document_check *check, struct error *err) MUST_CHECK;
/* Removes it, and answers 204. */
int bucket_document_delete(struct s3_request *request, enum bucket_document document,
                           struct error *err) MUST_CHECK;

#endif
