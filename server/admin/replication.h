/* replication.h - replication's part in the status, the metrics and a bucket's settings. */
#ifndef TARN_ADMIN_REPLICATION_H
#define TARN_ADMIN_REPLICATION_H

#include "server/admin/call.h"
#include "server/admin/exposition.h"

/* The backlog of each remote that some bucket uses; null if the node that counts does not answer. */
json_t *admin_backlogs_json(struct admin_call *call, uint64_t bucket);
/* Of the selected bucket; null if it is not replicated. */
json_t *admin_replication_json(struct admin_call *call);
void metrics_add_replication(struct exposition *out, struct admin *admin, const struct catalog *catalog);

/* Both for the body's "replicate_to". The first tries the far bucket, before the catalog is changed. */
int admin_check_destination(struct admin_call *call, struct error *err) MUST_CHECK;
int admin_apply_destination(struct admin_call *call, struct catalog *draft, struct bucket_entry *bucket,
                            struct error *err) MUST_CHECK;

#endif
