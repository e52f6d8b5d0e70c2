/* current.h - the catalog that this node uses.
 *
 * A new catalog is first `offered`, and each local store installs it. Then it becomes `current`, which
 * requests use and peers are told of. An embedded one does so only once a majority of the stores hold it. */
#ifndef SERVER_NODE_CURRENT_H
#define SERVER_NODE_CURRENT_H

#include "tarn/cluster.h"

/* The catalog that the node starts with. */
void cluster_begin_with(struct cluster *cluster, const struct catalog *catalog);
/* Takes its own reference, and ignores an old catalog. ERR_CONFLICT for one from another history. */
int cluster_offer(struct cluster *cluster, const struct catalog *catalog, struct error *err) MUST_CHECK;
/* The same from any history: a single node may have started on a change that a later start buried. */
void cluster_offer_any(struct cluster *cluster, const struct catalog *catalog);
/* The offered catalog, held. */
const struct catalog *cluster_offered(struct cluster *cluster);
/* Until the current catalog has at least this revision. */
int cluster_await(struct cluster *cluster, uint64_t revision, int64_t deadline_ms,
                  struct error *err) MUST_CHECK;
/* With the mutex held. */
void cluster_promote_if_ready(struct cluster *cluster);

#endif
