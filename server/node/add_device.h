/* add_device.h - new drives and stores: at the operator's word (cluster_add_device), or by the plan. */
#ifndef SERVER_NODE_ADD_DEVICE_H
#define SERVER_NODE_ADD_DEVICE_H

#include "tarn/cluster.h"

void add_device_register(struct cluster *cluster);
/* True if it made one. Only for the thread of device_checks.h. */
bool add_store_on_spare_drive(struct cluster *cluster, const struct catalog *catalog);

#endif
