/* reseed.h - gives an etcd its catalog. cluster_reseed is the operator's way in. */
#ifndef SERVER_NODE_RESEED_H
#define SERVER_NODE_RESEED_H

#include "tarn/cluster.h"

/* formation_open for a single node's copy, which becomes the catalog of a cluster of one. */
int grow_from_single_node(struct cluster *cluster, struct slice copy, const struct catalog **out,
                          struct error *err) MUST_CHECK;

#endif
