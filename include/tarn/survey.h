/* survey.h - a look at a cluster's etcd from outside any node. It changes nothing. */
#ifndef TARN_SURVEY_H
#define TARN_SURVEY_H

#include "tarn/cluster.h"

struct etcd_space {
    uint64_t quota_bytes, used_bytes; /* 0 if etcd does not tell */
    bool is_shared;                   /* it has keys outside the prefix, or does not let tarn look */
    bool has_alarm;                   /* NOSPACE */
};

/* The rest of the quota is kept for deletes and changes of members. */
static inline uint64_t etcd_space_for_additions(const struct etcd_space *space)
{
    return space->quota_bytes / 4 * 3;
}

struct etcd_survey {
    bool has_answered; /* and let the user in */
    struct etcd_space space;
    const struct catalog *catalog; /* NULL after an error; give it back with catalog_drop */
};

/* Looks through one of `options->etcd_urls`. `known` is the catalog that another showed, or NULL.
 * ERR_NOT_FOUND if no cluster has formed there, and ERR_UNAVAILABLE if that member does not serve. */
int survey_etcd(const struct cluster_options *options, size_t url_index, const struct catalog *known,
                struct etcd_survey *out, struct error *err) MUST_CHECK;

#endif
