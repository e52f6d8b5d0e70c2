/* view.h - who is online, as far as this node has heard. */
#ifndef SERVER_NODE_VIEW_H
#define SERVER_NODE_VIEW_H

#include "server/topology/member_set.h"
#include "tarn/cluster.h"

/* Release it. */
struct member_set cluster_online_members(struct cluster *cluster);
#define ARRIVAL_WAIT_MS (30 * SECOND_MS)
/* False if the member is still offline at the deadline. */
bool cluster_await_online(struct cluster *cluster, uint32_t id, int64_t deadline_ms);
/* Whether this is the first node that is online. Nodes that disagree only do some work twice. */
bool cluster_leads(const struct cluster *cluster, const struct catalog *catalog,
                   const struct member_set *online);

#endif
