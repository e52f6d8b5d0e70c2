/* draft.h - one rank's manifest of a local save, and what the lake lacks of it. It only reads. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_DRAFT_H
#define TOOLS_TRANSFER_CHECKPOINT_DRAFT_H

#include "tools/transfer/checkpoint/checkpoint.h"
#include "tools/transfer/checkpoint/save.h"

struct draft {
    struct transfer *transfer;
    const struct archive_request *request;
    const struct save *save;
    /* The caller sets the above, and zeroes the rest. */
    struct arena arena;
    struct checkpoint before;
    const struct manifest *earlier; /* this rank's, or NULL */
    /* Its files match the tree's. Those that the lake has already have an ETag. */
    struct manifest own;
};

void draft_release(struct draft *draft);
/* ERR_TOO_LARGE if there are too many files to commit. */
int draft_make(struct draft *draft, struct error *err) MUST_CHECK;

#endif
