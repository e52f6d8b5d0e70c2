/* status.h - the cluster's status, from its members' health. Pure. */
#ifndef SERVER_TOPOLOGY_STATUS_H
#define SERVER_TOPOLOGY_STATUS_H

#include "server/topology/health.h"

struct drive_status status_of_drive(const struct health *health, const struct device_health *drive,
                                    int64_t now_ms);
/* Fills the three arrays. */
void status_list_members(const struct health *health, const struct catalog *catalog, int64_t now_ms,
                         struct arena *arena, struct cluster_status *out);
/* From those, sets the tolerance and `readable`. */
void status_judge(const struct catalog *catalog, struct cluster_status *status);
bool status_has_quorums(const struct catalog *catalog, const struct cluster_status *status);

#endif
