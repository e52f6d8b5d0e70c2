/* rebuild.h - finds the journals on a starting node's drives, and makes the stores that it lacks from them.
 */
#ifndef SERVER_NODE_REBUILD_H
#define SERVER_NODE_REBUILD_H

#include "tarn/cluster.h"

/* Opens the stores too. It writes only where no store is, and may be repeated after a crash. `pulse`, unless
 * NULL, is called often. */
int rebuild_stores(struct cluster *cluster, void (*pulse)(void *), void *context,
                   struct error *err) MUST_CHECK;

#endif
