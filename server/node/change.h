/* change.h - changes of the catalog that must work while stores are away. cluster_change is for the rest. */
#ifndef SERVER_NODE_CHANGE_H
#define SERVER_NODE_CHANGE_H

#include "tarn/cluster.h"

/* cluster_change that needs no quorum of stores: it spreads the change as far as a short wait allows. */
int change_unconfirmed(struct cluster *cluster, catalog_edit *edit, void *argument,
                       struct error *err) MUST_CHECK;
/* The same, and a single node does without a majority of the stores that it had. */
int change_overruling(struct cluster *cluster, catalog_edit *edit, void *argument,
                      struct error *err) MUST_CHECK;

#endif
