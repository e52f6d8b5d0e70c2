/* archive.h - one rank's part in archiving one checkpoint. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_ARCHIVE_H
#define TOOLS_TRANSFER_CHECKPOINT_ARCHIVE_H

#include "tools/transfer/checkpoint/save.h"

struct archive_task {
    const struct archive_request *request;
    const struct save *save; /* inspected */
    /* Nobody chose this moment, so only a finished, later save may replace what the lake has. */
    bool is_unattended;
    json_t *result;
    struct error prune_failure; /* the first; it does not fail the call */
};

/* Keeps other runs off the folder, where its file system can lock it. */
int archive_lock(struct transfer *transfer, const struct save *save, struct error *err) MUST_CHECK;
/* ERR_EXISTS, with the reason, if the lake has something better under this name. */
int archive_save(struct transfer *transfer, struct archive_task *task, struct error *err) MUST_CHECK;

#endif
