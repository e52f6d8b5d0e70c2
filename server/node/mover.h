/* mover.h - brings the partition map to where the plan wants it. */
#ifndef SERVER_NODE_MOVER_H
#define SERVER_NODE_MOVER_H

#include "tarn/cluster.h"

int mover_start(struct cluster *cluster, struct error *err) MUST_CHECK;
/* With the mutex held. */
void mover_wake(struct cluster *cluster);
/* After `stopping` is set. */
void mover_stop(struct cluster *cluster);

/* In carry.c. */
int carry_keys(struct cluster *cluster, const struct record_key *keys, size_t count,
               struct error *err) MUST_CHECK;

#endif
