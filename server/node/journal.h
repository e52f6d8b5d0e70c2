/* journal.h - keeps a local store's journal on two of this node's drives. store_journal.h gives the rules.
 *
 * Each of two lanes has a thread and a drive of its own, so a drive that hangs holds up one copy. A lane
 * answers everything in one way, by starting a new copy with a checkpoint: a start after a crash, a copy that
 * has grown, and a drive that fails or drains. It removes the old copy only once the new one is whole. */
#ifndef SERVER_NODE_JOURNAL_H
#define SERVER_NODE_JOURNAL_H

#include "tarn/cluster.h"

struct journal;

int journal_start(struct cluster *cluster, struct store *store, struct journal **out,
                  struct error *err) MUST_CHECK;
/* Once nothing votes in the store any more. It journals what is left, and frees. NULL is allowed. */
void journal_stop(struct journal *journal);

#endif
