/* renewal.h - gives a store that has forgotten a new id, under which it joins its partitions afresh.
 *
 * The folder keeps its uuid, which one change of the catalog moves to the new entry. So there is no state
 * between the two ids for a crash to stop in, and a copy from before is known for what it is. */
#ifndef TARN_NODE_RENEWAL_H
#define TARN_NODE_RENEWAL_H

#include "tarn/cluster.h"

/* Gives the store up, lists its folder again, and returns the new id. */
uint32_t catalog_renew_store(struct catalog *draft, uint32_t id);
/* Renews those of this node's stores that have forgotten, where the other stores can refill them. */
void renewal_check(struct cluster *cluster);

#endif
