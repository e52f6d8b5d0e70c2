/* metrics.h - /-/metrics. Dashboards depend on the names: add to them, and never change one. */
#ifndef TARN_ADMIN_METRICS_H
#define TARN_ADMIN_METRICS_H

#include "server/admin/exposition.h"
#include "tarn/admin.h"

/* This node's own drives and stores. */
void metrics_add_devices(struct exposition *out, struct admin *admin, const struct catalog *catalog,
                         const struct cluster_status *status, bool with_paths);

/* Counting a bucket takes a call to every store, so a scrape renews only as many counts as it has time for.
 */
struct usage_cache *usage_cache_new(void);
void usage_cache_free(struct usage_cache *cache);
void metrics_add_buckets(struct exposition *out, struct usage_cache *cache, struct session *session,
                         bool can_count);

#endif
