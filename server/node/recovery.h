/* recovery.h - `--recover`: a start after the loss of most stores, from the journals on the drives.
 *
 * Each node rebuilds the stores that it lacks, and offers all that it has in etcd, which must hold no
 * catalog. The one with the newest catalog waits for the others, and then writes the next catalog there. Only
 * one such write can succeed, and until then no store has changed its id, so any node may crash at any step.
 */
#ifndef SERVER_NODE_RECOVERY_H
#define SERVER_NODE_RECOVERY_H

#include "tarn/cluster.h"

/* After the devices have been opened, with `copy` as their newest catalog. It calls `reopen` to bring both up
 * to date. Leaves *out NULL if there is nothing to recover, and the start is to go on as usual. */
typedef int device_opener(struct cluster *cluster, struct buffer *copy, struct error *err);
int recovery_run(struct cluster *cluster, struct buffer *copy, device_opener *reopen,
                 const struct catalog **out, struct error *err) MUST_CHECK;
/* Finds out whether this node owes a relinking. */
void recovery_recall(struct cluster *cluster);

#endif
