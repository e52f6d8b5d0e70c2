/* far_site.h - replication's far site, reached through the S3 client. */
#ifndef TOOLS_CLIENT_FAR_SITE_H
#define TOOLS_CLIENT_FAR_SITE_H

#include "tarn/far_site.h"

extern const struct far_site_type s3_far_sites;

#endif
