/* commit.h - makes one manifest of those of all ranks. Each rank tries once it has written its own, so the
 * last one to finish succeeds. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_COMMIT_H
#define TOOLS_TRANSFER_CHECKPOINT_COMMIT_H

#include "tools/transfer/checkpoint/checkpoint.h"

/* Whether two ranks' files can be of one save, whatever their generations. */
bool ranks_share_save(const struct archive_request *request, const struct manifest *a,
                      const struct manifest *b);
/* Sets the result's "state", "committed" and "waiting_for". Ranks that are missing are no error. Unless
 * `may_shrink`, the same save with fewer files is not committed. */
int commit_checkpoint(struct transfer *transfer, const struct archive_request *request, const char *name,
                      const struct manifest *own, bool may_shrink, json_t *result,
                      struct error *err) MUST_CHECK;

#endif
