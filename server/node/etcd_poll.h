/* etcd_poll.h - a running node and the catalog in etcd: keeping up with it, and committing to it. */
#ifndef SERVER_NODE_ETCD_POLL_H
#define SERVER_NODE_ETCD_POLL_H

#include "server/catalog/etcd_catalog.h"

/* Offers etcd's catalog if it is newer, and refuses an older or foreign one. Gives the base for a change,
 * held.
 */
int etcd_poll_now(struct cluster *cluster, const struct catalog **base, struct error *err) MUST_CHECK;
/* etcd_commit, within what etcd has room for. */
int authority_submit(struct etcd_change *change, const struct catalog *base, const struct catalog *next,
                     struct error *err) MUST_CHECK;

#endif
