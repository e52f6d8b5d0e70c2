/* scatter.h - sends new shards to their drives a unit at a time, and decides when to go on without one.
 *
 * Each shard has at most one call in flight, and the units of at most two stripes waiting. Nothing moves
 * between the calls made here. */
#ifndef TARN_BLOB_SCATTER_H
#define TARN_BLOB_SCATTER_H

#include "server/blob/common.h"

struct scatter;

struct scatter_plan {
    const struct blob_layout *layout;
    const struct geometry *geometry;
    const struct blob_owner *owner;
    const uint32_t *drives; /* by shard; 0: not to be written */
    uint32_t needed;        /* it fails once fewer shards than this can be completed */
    bool may_move;          /* a shard whose first call fails is placed again */
    bool frees_space;       /* see struct shard_write */
};

/* Copies the plan. */
struct scatter *scatter_new(struct session *session, const struct scatter_plan *plan);
/* Hands over a shard's next unit, which stays as it is until scatter_await has passed its stripe. */
void scatter_offer(struct scatter *scatter, uint32_t shard, struct slice frames, struct chunk *owner);
/* Moves the calls along without blocking. */
int scatter_pump(struct scatter *scatter, struct error *err) MUST_CHECK;
/* Returns once every shard has written this many stripes, or was given up. */
int scatter_await(struct scatter *scatter, uint64_t stripes, struct error *err) MUST_CHECK;
/* Whether, since the last time of asking, a local call was given up. Its drive may still be reading the
 * unit, so the memory offered so far must not be written to again. */
bool scatter_kept_memory(struct scatter *scatter);
/* Awaits the last stripe and hands the durable shards over: one location for each of the k+m. */
int scatter_finish(struct scatter *scatter, struct shard_location *out, uint64_t *expiry_us,
                   struct error *err) MUST_CHECK;
/* Discards the shards that were not handed over. NULL is allowed. */
void scatter_free(struct scatter *scatter);

#endif
