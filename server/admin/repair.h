/* repair.h - the part of repair and scrub in the status and the metrics. */
#ifndef TARN_ADMIN_REPAIR_H
#define TARN_ADMIN_REPAIR_H

#include "server/admin/call.h"
#include "tarn/jobs.h"

json_t *admin_repair_json(const struct catalog *catalog, const struct repair_report *report);
/* What the members' health promises, lowered to what the weakest blob really survives. */
struct tolerance admin_true_tolerance(struct tolerance promised, const struct repair_report *report);
uint64_t admin_degraded_blobs(const struct repair_counts *counts);

#endif
