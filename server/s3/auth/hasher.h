/* hasher.h - the MD5 of large bodies, on threads of its own. It is the slowest step of an upload, so it runs
 * beside the others, and for several uploads at once. A hasher is thread-safe; a hashing belongs to one
 * thread. */
#ifndef SERVER_S3_AUTH_HASHER_H
#define SERVER_S3_AUTH_HASHER_H

#include "tarn/base/pool.h"
#include "tarn/digest.h"

struct hasher;
struct hashing;

/* The pool outlives it. */
struct hasher *hasher_new(struct pool *pool);
/* After its hashings. NULL is allowed. */
void hasher_free(struct hasher *hasher);

/* NULL if the caller should do the work itself: the body is small, or memory is short. */
struct hashing *hashing_new(struct hasher *hasher, uint64_t body_size);
/* Copies the bytes, and waits while the hasher is far behind. */
void hashing_add(struct hashing *hashing, struct slice bytes);
/* Once, after the last bytes. */
struct checksum hashing_finish(struct hashing *hashing);
/* At any time. NULL is allowed. */
void hashing_free(struct hashing *hashing);

#endif
