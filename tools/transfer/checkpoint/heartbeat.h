/* heartbeat.h - a small object by which a running `archive` shows that it is alive. It only informs `--list`
 * and holds off pruning; whether a checkpoint is complete never depends on it. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_HEARTBEAT_H
#define TOOLS_TRANSFER_CHECKPOINT_HEARTBEAT_H

#include "tools/transfer/checkpoint/manifest.h"

struct lake_presence {
    struct client *client;
    struct location at;
    char path[48];
    int64_t written_ms;
    struct ticker *ticker;
};

/* Writes it now, and from time to time. */
int presence_start(struct lake_presence *presence, struct client *client, struct location at, uint64_t rank,
                   struct error *err) MUST_CHECK;
/* Removes it, unless `outcome` shows that the store cannot be asked. */
void presence_stop(struct lake_presence *presence, int outcome);
/* Returns 1 if the run that wrote it seems to be alive. */
int presence_check(struct client *client, struct location at, const char *path, struct error *err) MUST_CHECK;

#endif
