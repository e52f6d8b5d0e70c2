/* blob_refs.h - the blobs that a record names, for the jobs that rebuild, move and free them. Thread-safe.
 * Nothing here needs a selected bucket. */
#ifndef TARN_BLOB_REFS_H
#define TARN_BLOB_REFS_H

#include "tarn/blob.h"

struct objects;

/* The owner and the blob live until it returns. */
typedef int blob_ref_visitor(void *context, const struct blob_owner *owner, const struct blob *blob,
                             struct error *err);

/* Visits the blobs that users can still read or complete: a key's, of all its versions; a part's, until its
 * upload ends; an upload's, while it is being completed; an extent's, while it is open. `row` is the record
 * as it was last seen, or NULL to read it. Each blob comes once, unless the record changes meanwhile.
 * ERR_UNSUPPORTED for a newer tarn's. */
int blob_refs_visit(struct session *session, const struct record_key *key, const struct record *row,
                    blob_ref_visitor *visit, void *context, struct error *err) MUST_CHECK;

/* The id of the only extent that can have this blob. */
const uint8_t *blob_refs_extent(const struct blob_owner *owner, const uint8_t blob_id[16]);

#define BLOB_REFS_KEYS_MAX 3

/* The records in which the blob can be swapped, in the order in which it passes through them. They borrow
 * from the arguments. */
size_t blob_refs_keys(const struct blob_owner *owner, const uint8_t blob_id[16], struct arena *arena,
                      struct record_key out[BLOB_REFS_KEYS_MAX]);

struct blob_swap {
    struct blob_owner owner;
    struct blob before, after;
    uint64_t expiry_us; /* of the new shards */
    bool applied;       /* the result: false if the record no longer held exactly `before` */
};

/* Makes the swaps in one change, in every version that has the blob. ERR_CONFLICT while the upload is being
 * completed, or the version is frozen. After ERR_UNKNOWN_OUTCOME any of them may have been made; after any
 * other error none was. */
int blob_refs_swap(struct session *session, const struct record_key *key, struct blob_swap *swaps,
                   size_t count, struct error *err) MUST_CHECK;

/* Grows while this node moves bytes for clients. */
uint64_t objects_activity(struct objects *objects);
/* Grows when this node completes an upload, or fills an extent, that has shards on an offline drive. A survey
 * that was running may have missed its blobs, in their new record before and in their former ones after. */
uint64_t objects_exposed_completions(struct objects *objects);

/* ---- Which shards the records name ---- */

struct shard_query {
    struct shard_location location;
    uint8_t blob_id[16];
    bool named;
};

/* Runs full rounds on the owner's records (its upload, its key, then its extent), under ballots
 * later than `barrier_us`, and sets `named` on each location that they hold, or may yet hand to the object.
 * After a success, a location that is not named, and was once in a record or has an expiry up to barrier_us,
 * never will be. It fails on any doubt: an unknown critical field, any partition whose reclaim is suspended,
 * no quorum. It needs no selected bucket, and works for a bucket that is gone. All queries have the same
 * owner.
 */
int blob_refs_check(struct session *session, const struct blob_owner *owner, uint64_t barrier_us,
                    struct shard_query *queries, size_t count, struct error *err) MUST_CHECK;

#endif
