/* upgrade.h - the gate between a node's start and its first write at this release's feature level.
 *
 * I1. Before upgrade_await_level has returned, the node writes nothing that the earlier level cannot read.
 * I2. A cluster's level rises only while nodes that wait here hold a majority of every partition.
 * I3. A folder is marked before it is attached, so the earlier release never opens what this one wrote.
 *
 * Nodes of different levels cannot call each other, and a store serves one process at a time. So any mixture
 * is no worse than a split network, in which the earlier side has also lost etcd. */
#ifndef TARN_NODE_UPGRADE_H
#define TARN_NODE_UPGRADE_H

#include "server/node/devices.h"

/* Returns at once unless the held *catalog is a cluster's, and of an earlier level. Then it waits for the
 * level to rise, raises it when it may, and replaces *catalog. ERR_CANCELLED if the node is told to stop. */
int upgrade_await_level(struct cluster *cluster, const struct catalog **catalog,
                        struct error *err) MUST_CHECK;
/* Marks an open device of this node. One that cannot take the mark is closed, and logged. */
int upgrade_mark_device(struct devices *devices, struct device *device, struct error *err) MUST_CHECK;
/* The same for all that are open, after devices_match. */
void upgrade_mark_devices(struct devices *devices);

#endif
