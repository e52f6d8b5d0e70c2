/* announce.h - tells the other nodes of a change, until every quorum has it. Whoever is behind fetches. */
#ifndef SERVER_NODE_ANNOUNCE_H
#define SERVER_NODE_ANNOUNCE_H

#include "tarn/cluster.h"

void announce_register(struct cluster *cluster);
/* Returns once every quorum holds a store that has the catalog, which must be current or older. */
int announce_change(struct cluster *cluster, const struct catalog *catalog, int64_t deadline_ms,
                    struct error *err) MUST_CHECK;

#endif
