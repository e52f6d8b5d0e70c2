/* prune.h - deletes old checkpoints. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_PRUNE_H
#define TOOLS_TRANSFER_CHECKPOINT_PRUNE_H

#include "tools/transfer/checkpoint/inventory.h"

/* Whether it is not pinned, not in conflict with the latest, and superseded by `keep` whole checkpoints. */
bool prune_is_due(const struct inventory *inventory, const struct summary *summary, uint64_t keep);
/* Deletes those that are due, but never `name`, and finishes prunings that were cut off. It goes on after a
 * refusal, and returns the first. Those that went are no longer confirmed in the inventory. */
int checkpoints_prune(struct transfer *transfer, const struct archive_request *request,
                      struct inventory *inventory, const char *name, json_t *result,
                      struct error *err) MUST_CHECK;

#endif
