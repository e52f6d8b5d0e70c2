/* single_node.h - how a node without etcd finds and changes its catalog. */
#ifndef SERVER_NODE_SINGLE_NODE_H
#define SERVER_NODE_SINGLE_NODE_H

#include "tarn/cluster.h"

/* Finds or founds the catalog, and sets `secret` and `self`. `copy` is the stores' newest bundle, if any. */
int single_node_open(struct cluster *cluster, struct slice copy, const struct catalog **out,
                     struct error *err) MUST_CHECK;
/* Likewise, from the options' restored catalog, with new and empty stores. */
int single_node_restore(struct cluster *cluster, const struct catalog **out, struct error *err) MUST_CHECK;
/* For a node that started without a majority of its stores. The first is for each store that arrives, before
 * it is attached, and offers its catalog if that is newer. The second goes on once there is a majority. */
int single_node_take_copy(struct cluster *cluster, struct store *store, struct error *err) MUST_CHECK;
int single_node_resume(struct cluster *cluster, struct error *err) MUST_CHECK;
/* Gives a new store the secret, if the node keeps its own. */
int single_node_share_own_secret(struct cluster *cluster, struct store *store, struct error *err) MUST_CHECK;
/* Once the first catalog is installed. */
void single_node_forget_own_secret(struct cluster *cluster);
int single_node_commit(struct cluster *cluster, const struct catalog *next, bool overruling,
                       int64_t deadline_ms, struct error *err) MUST_CHECK;

/* Fills a zeroed draft from a store's copy, and takes over the secret that opens it if none was given. */
int single_node_decode(struct cluster *cluster, struct slice copy, struct catalog *draft,
                       struct error *err) MUST_CHECK;

#endif
