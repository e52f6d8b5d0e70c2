/* bucket_document.h - replaces one of the settings that the catalog keeps for the request's bucket. */
#ifndef SERVER_S3_OPS_BUCKET_DOCUMENT_H
#define SERVER_S3_OPS_BUCKET_DOCUMENT_H

#include "server/s3/request/request.h"

/* Whether the value goes with the bucket's other settings. It may run several times. */
typedef int bucket_document_check(const struct catalog *catalog, const struct bucket_entry *bucket,
                                  struct slice value, struct error *err);

/* Atomically with the check, which may be NULL. An empty value removes it. Returns once that holds on every
 * node. */
int bucket_document_set(struct s3_request *request, enum bucket_document document, struct slice value,
                        bucket_document_check *check, struct error *err) MUST_CHECK;

#endif
