/* consolidation.h - a report on consolidation, as the admin API shows it. */
#ifndef TARN_ADMIN_CONSOLIDATION_H
#define TARN_ADMIN_CONSOLIDATION_H

#include "server/admin/call.h"
#include "tarn/jobs.h"

json_t *admin_consolidation_json(const struct consolidation_report *report);

#endif
