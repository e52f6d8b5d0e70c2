/* formation.h - how a node of a cluster finds its catalog. */
#ifndef SERVER_NODE_FORMATION_H
#define SERVER_NODE_FORMATION_H

#include "tarn/cluster.h"

/* Finds or founds the catalog, and sets `self`. `copy` is the stores' newest bundle, if any. */
int formation_open(struct cluster *cluster, struct slice copy, const struct catalog **out,
                   struct error *err) MUST_CHECK;
/* The node of that name that waits to be admitted, as a catalog of one. Release it also after a failure. */
int formation_read_applicant(struct cluster *cluster, const char *name, struct catalog *out,
                             struct error *err) MUST_CHECK;

#endif
