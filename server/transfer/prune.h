/* prune.h - deletes old checkpoints. */
#ifndef TARN_TRANSFER_PRUNE_H
#define TARN_TRANSFER_PRUNE_H

#include "server/transfer/run.h"

/* Deletes the confirmed checkpoints that are older than `name` and not among the newest `keep`, and finishes
 * prunings that were cut off. It does nothing unless `name` is confirmed; a dry run takes it to be the newest
 * if it is not. */
int checkpoints_prune(struct transfer *transfer, struct location lake, const char *name, uint64_t keep,
                      json_t *result, struct error *err) MUST_CHECK;

#endif
