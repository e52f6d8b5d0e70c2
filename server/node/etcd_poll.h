/* etcd_poll.h - keeps a running node up with the catalog in etcd. */
#ifndef SERVER_NODE_ETCD_POLL_H
#define SERVER_NODE_ETCD_POLL_H

#include "tarn/cluster.h"

/* Looks at etcd once, then keeps polling. */
int etcd_poll_start(struct cluster *cluster, struct error *err) MUST_CHECK;
void etcd_poll_wake(struct cluster *cluster);
void etcd_poll_stop(struct cluster *cluster);
/* Offers etcd's catalog if it is newer, and refuses an older or foreign one. Gives the base for a change,
 * held.
 */
int etcd_poll_now(struct cluster *cluster, const struct catalog **base, struct error *err) MUST_CHECK;

#endif
