/* founding.h - what a node's options put into the catalog: at the cluster's founding, and at every start. */
#ifndef SERVER_NODE_FOUNDING_H
#define SERVER_NODE_FOUNDING_H

#include "tarn/cluster.h"

/* The first catalog, from nodes as devices_describe gives them. */
int catalog_found(const struct cluster *cluster, const struct catalog *members, size_t count,
                  const struct catalog **out, struct error *err) MUST_CHECK;
/* A catalog_edit for a cluster: enters the defaults, the peer address and the paths that it was started with.
 */
int settings_apply(struct catalog *draft, void *argument, struct error *err);
const char *settings_peer_address(const struct cluster_options *options);
/* Empty if it names none. */
struct slice settings_rack(const struct cluster_options *options);

#endif
