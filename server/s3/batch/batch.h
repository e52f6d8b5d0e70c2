/* batch.h - GetBatch, which answers a list of items with one tar. docs/using/batches.md is its manual. */
#ifndef SERVER_S3_BATCH_BATCH_H
#define SERVER_S3_BATCH_BATCH_H

#include "server/s3/batch/items.h"
#include "server/s3/request/request.h"

/* What a node's batches share. Thread-safe. */
struct batches *batches_new(struct pool *pool);
void batches_free(struct batches *batches);

/* The steps of its route. */
int get_batch_reserve(struct s3_request *request, size_t body_size, struct error *err) MUST_CHECK;
int get_batch_run(struct s3_request *request, struct error *err) MUST_CHECK;
void get_batch_release(struct s3_request *request);

#endif
