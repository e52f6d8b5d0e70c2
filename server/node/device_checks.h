/* device_checks.h - a thread that takes back the folders which were away, lets go of removed drives, renews
 * stores that have forgotten, and makes the stores that the plan wants. */
#ifndef SERVER_NODE_DEVICE_CHECKS_H
#define SERVER_NODE_DEVICE_CHECKS_H

#include "tarn/cluster.h"

int device_checks_start(struct cluster *cluster, struct error *err) MUST_CHECK;

#endif
