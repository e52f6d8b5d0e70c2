/* repair.h - the routes of repair and scrub, and their part in the status. */
#ifndef TARN_ADMIN_REPAIR_H
#define TARN_ADMIN_REPAIR_H

#include "server/admin/call.h"
#include "tarn/jobs.h"

admin_handler admin_repair, admin_survey, admin_scrub;

json_t *admin_repair_json(const struct catalog *catalog, const struct repair_report *report);
/* What the members' health promises, lowered to what the weakest blob really survives. */
struct tolerance admin_true_tolerance(struct tolerance promised, const struct repair_report *report);
uint64_t admin_degraded_blobs(const struct repair_counts *counts);

#endif
