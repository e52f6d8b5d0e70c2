/* bucket_policy.h - what others need to know of bucket policies. */
#ifndef TARN_BUCKET_POLICY_H
#define TARN_BUCKET_POLICY_H

#include "tarn/catalog.h"

/* Whether the bucket's policy speaks of the key of this name. */
bool s3_policy_names_key(const struct bucket_entry *bucket, struct slice name);

#endif
