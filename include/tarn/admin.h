/* admin.h - the paths under /-/: health, and the admin API. Thread-safe. */
#ifndef TARN_ADMIN_H
#define TARN_ADMIN_H

#include "tarn/s3.h"

struct upkeep;

/* What the routes work on. It outlives the S3 service. */
struct admin {
    struct cluster *cluster;
    struct objects *objects;
    struct upkeep *upkeep;
};

struct s3_side admin_side(struct admin *admin);

#endif
