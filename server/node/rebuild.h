/* rebuild.h - finds the journals on a starting node's drives, and makes the stores that it lacks from them.
 */
#ifndef SERVER_NODE_REBUILD_H
#define SERVER_NODE_REBUILD_H

#include "tarn/cluster.h"

/* Opens the stores too. It writes only where no store is, and may be repeated after a crash. It fails
 * if a store is here whose journal reaches further. */
int rebuild_stores(struct cluster *cluster, struct error *err) MUST_CHECK;

#endif
