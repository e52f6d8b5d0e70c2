/* heartbeat.h - keeps the health table up to date. */
#ifndef SERVER_NODE_HEARTBEAT_H
#define SERVER_NODE_HEARTBEAT_H

#include "tarn/cluster.h"

/* Registers the peer method, and takes this node's own first report. */
void heartbeats_prepare(struct cluster *cluster);
/* Waits briefly for the other nodes. */
int heartbeats_start(struct cluster *cluster, struct error *err) MUST_CHECK;
void heartbeats_stop(struct cluster *cluster);
void heartbeats_free(struct cluster *cluster);

#endif
