/* survey.h - a look at a cluster's etcd from outside any node. It changes nothing. */
#ifndef TARN_SURVEY_H
#define TARN_SURVEY_H

#include "tarn/cluster.h"

/* Reads the catalog through one of `options->etcd_urls`; give it back with catalog_drop. ERR_NOT_FOUND if no
 * cluster has formed there, and ERR_UNAVAILABLE if that member does not serve. */
int survey_catalog(const struct cluster_options *options, size_t url_index, const struct catalog **out,
                   struct error *err) MUST_CHECK;

#endif
