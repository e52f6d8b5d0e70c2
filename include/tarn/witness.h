/* witness.h - catches stores that have forgotten what they voted. Thread-safe.
 *
 * A store's mark says how far its synced writes have come. Every node keeps the latest mark that it has seen
 * of each store, in its own stores' folders and on its drives. Marks travel and are kept as opaque bytes.
 *
 * W1. Every record call and heartbeat carries the marks that the caller holds of the callee's stores, and
 *     every reply those of the caller's. So a machine that is resumed from a snapshot is caught too.
 * W2. A store shows its mark to a node only after it has been compared with that node's: in a reply, or with
 *     an accept to a store that has replied. So no witness trades a mark for one from another branch.
 * W3. A store votes on a partition only once it and the stores that have replied are a majority of it. */
#ifndef TARN_WITNESS_H
#define TARN_WITNESS_H

#include "tarn/register.h"
#include "tarn/store.h"

/* For a call to `node`. */
void witness_testify(struct registers *registers, uint32_t node, struct buffer *out);
/* For an accept, besides: the marks of this node's stores. A node that coordinates its own writes sends no
 * replies, so they would else wait for a heartbeat. */
void witness_show(struct registers *registers, struct store_address callee, struct buffer *out);
/* For a reply to `node`: the marks that this node holds of its stores, and those of this node's own. */
void witness_reply(struct registers *registers, uint32_t node, struct buffer *out);
/* Takes in the marks of a call. That may be older than this node's start, so it does not count for W3. */
void witness_hear_call(struct registers *registers, struct slice marks);
/* Takes in those of a reply. */
void witness_hear(struct registers *registers, struct slice marks);
/* The other nodes have had their time to reply. No store votes before. */
void witness_end_wait(struct registers *registers);

/* Appends all the marks, to be kept. False if none has changed since `generation`, which it moves on. */
bool witness_export(struct registers *registers, uint64_t *generation, struct buffer *out);
/* Takes in what an earlier run exported. */
void witness_recall(struct registers *registers, struct slice marks);

#endif
