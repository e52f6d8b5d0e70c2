/* commit.h - makes one manifest of those of all ranks. Each rank tries once it has written its own, so the
 * last one to finish succeeds. */
#ifndef TARN_TRANSFER_COMMIT_H
#define TARN_TRANSFER_COMMIT_H

#include "server/transfer/checkpoint.h"

/* Whether two ranks took part in the same attempt, as far as their arguments tell. */
bool ranks_share_attempt(const struct manifest *a, const struct manifest *b);
/* Sets the result's "state", "committed" and "waiting_for". Ranks that are missing are no error. */
int commit_checkpoint(struct transfer *transfer, const struct archive_request *request, const char *name,
                      const struct manifest *own, json_t *result, struct error *err) MUST_CHECK;

#endif
