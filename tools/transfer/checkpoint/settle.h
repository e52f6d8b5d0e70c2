/* settle.h - after a commit, makes the folder in the lake hold the checkpoint at its own keys, and no more.
 *
 * New content for a name that has a manifest goes to incoming objects, so that one write of the manifest
 * switches from the old files to the new. Settling copies them to their paths. An incoming object is deleted
 * only once its copy is seen, so the checkpoint is confirmed throughout, and any run may finish the job. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_SETTLE_H
#define TOOLS_TRANSFER_CHECKPOINT_SETTLE_H

#include "tools/transfer/copy/run.h"

#define CHECKPOINT_PART_BYTES (16 * MIB)

/* A failure harms nothing, and is only noted. */
void checkpoint_settle(struct transfer *transfer, struct location remote, const char *name);

#endif
