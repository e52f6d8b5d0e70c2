/* journalled.h - waits until other stores have journalled all that they had written. store_journal.h gives
 * the rules. */
#ifndef METADATA_PAXOS_JOURNALLED_H
#define METADATA_PAXOS_JOURNALLED_H

#include "metadata/paxos/cover.h"

/* One store, until the call's deadline, and up to *count. A count of 0 becomes its present one. */
int journal_await_store(struct registers *registers, struct store_call call, uint64_t *count,
                        struct error *err) MUST_CHECK;
/* A quorum of each of the cover's partitions. */
int journal_await_cover(struct cover *cover, struct operation *op, struct error *err) MUST_CHECK;

#endif
