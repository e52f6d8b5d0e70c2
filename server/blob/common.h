/* common.h - what writing, reading and rebuilding share. */
#ifndef TARN_BLOB_COMMON_H
#define TARN_BLOB_COMMON_H

#include "tarn/blob.h"
#include "tarn/erasure.h"
#include "tarn/shard_calls.h"

/* How long a request queues for its first memory. A burst of parallel parts drains within it. */
#define MEMORY_WAIT_MS (8 * SECOND_MS)
/* The longest wait for shards that a read or a write cannot do without. */
#define SHARD_WAIT_MS (30 * SECOND_MS)
/* Calls move only while their request is served, so they must outlast a client that pauses. */
#define SHARD_CALL_MS (2 * MINUTE_MS)
/* Moving the calls along costs system calls, so a stream does it no more often than this. */
#define PUMP_INTERVAL_US 200

/* The mask of the shards that have a place. */
uint32_t present_shards(const struct blob *blob);

/* A call to the node of `drive`, still without a head. ERR_NOT_FOUND if the catalog has no such drive. */
int call_to_drive(const struct session *session, uint32_t drive, enum shard_method method,
                  struct peer_call *out, struct error *err) MUST_CHECK;

/* Memory beyond a request's least: NULL, at once, if it would fill the pool above this share. The rest is
 * left for requests that have none yet. */
struct chunk *take_spare_memory(struct pool *pool, size_t size, unsigned percent_max);

#endif
