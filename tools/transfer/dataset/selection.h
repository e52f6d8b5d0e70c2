/* selection.h - which objects a run of `stage` is to fetch. Pure. */
#ifndef TOOLS_TRANSFER_DATASET_SELECTION_H
#define TOOLS_TRANSFER_DATASET_SELECTION_H

#include "tools/transfer/copy/remote.h"

bool selection_matches(const struct stage_request *request, const char *path);
/* Keeps, at the front and in order of path, the share of one rank, and returns its size. The shares depend
 * only on the paths and sizes, and differ in bytes by no more than the largest object. */
size_t selection_keep_share(const struct remote_object **objects, size_t count, uint64_t rank,
                            uint64_t world);

#endif
