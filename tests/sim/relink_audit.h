/* relink_audit.h - once reclaim has resumed, every key is in the entries of the extents that hold its ranges.
 * The other checks go by what any store has ever had, so they must excuse the records that were hit. This one
 * asks the cluster. */
#ifndef TESTS_SIM_RELINK_AUDIT_H
#define TESTS_SIM_RELINK_AUDIT_H

#include "tests/sim/node.h"

/* False if some record could not be read. */
bool relink_audit(struct node *node, struct session *session);

#endif
