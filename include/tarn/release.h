/* release.h - how long a blob outlives its record: the queue of blobs that a change let go, and the reads
 * that hold them back. Thread-safe. */
#ifndef TARN_RELEASE_H
#define TARN_RELEASE_H

#include "tarn/blob.h"

struct releases;

/* Registers a peer method: call it between cluster_open and cluster_start. */
struct releases *releases_new(struct cluster *cluster);
void releases_free(struct releases *releases);

/* Notes in a local store that the blob's shards are probably named no more. It is only a lead: reclaim proves
 * it before deleting, and the orphan sweep finds what is never noted. So it neither syncs nor fails.
 * A blob whose commit had an unknown outcome may be noted too, with its expiry as `fence_us`; else pass 0. */
void releases_add(struct releases *releases, const struct blob_owner *owner, const struct blob *blob,
                  uint64_t fence_us);

/* Taken before a key's record is read, and held while its bytes are. Reclaim spares what the key let go
 * since. */
struct read_pin;

struct read_pin *read_pin_take(struct releases *releases, uint64_t bucket, struct slice key);
/* NULL is allowed. */
void read_pin_drop(struct read_pin *pin);

#endif
