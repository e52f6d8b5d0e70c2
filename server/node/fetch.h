/* fetch.h - how a node that is behind gets another's catalog. */
#ifndef SERVER_NODE_FETCH_H
#define SERVER_NODE_FETCH_H

#include "tarn/cluster.h"

void fetch_register(struct cluster *cluster);
/* Of the reply to CLUSTER_FETCH. An empty request asks only for this. */
uint64_t fetch_revision_of(struct slice reply);
/* Offers that node's catalog. */
int fetch_from(struct cluster *cluster, uint32_t node, struct error *err) MUST_CHECK;
/* The same in the background, unless `revision` is offered already, or a fetch is under way. */
void fetch_soon(struct cluster *cluster, uint32_t node, uint64_t revision);
/* For peer_options: until that revision is current here. */
int fetch_catch_up(void *context, uint32_t node, uint64_t revision, int64_t deadline_ms, struct error *err);
void fetch_stop(struct cluster *cluster);

#endif
