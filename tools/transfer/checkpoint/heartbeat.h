/* heartbeat.h - a small object by which a running `archive` shows that it is alive. It only informs `--list`
 * and holds off pruning; whether a checkpoint is complete never depends on it. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_HEARTBEAT_H
#define TOOLS_TRANSFER_CHECKPOINT_HEARTBEAT_H

#include "tools/transfer/checkpoint/manifest.h"

struct rank_heartbeat {
    struct client *client;
    struct location at;
    char path[48];
    int64_t written_ms;
    struct ticker *ticker;
};

/* Writes it now, and from time to time. */
int rank_heartbeat_start(struct rank_heartbeat *heartbeat, struct client *client, struct location at,
                         uint64_t rank, struct error *err) MUST_CHECK;
/* Removes it, unless `outcome` shows that the store cannot be asked. */
void rank_heartbeat_stop(struct rank_heartbeat *heartbeat, int outcome);
/* Returns 1 if the run that wrote it seems to be alive. */
int rank_heartbeat_check(struct client *client, struct location at, const char *path,
                         struct error *err) MUST_CHECK;

#endif
