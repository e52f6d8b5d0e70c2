/* rule_filter.h - the filter that lifecycle and replication rules share. Pure; in lifecycle_rules.c. */
#ifndef TARN_OBJECT_RULE_FILTER_H
#define TARN_OBJECT_RULE_FILTER_H

#include "tarn/lifecycle.h"

extern const struct schema filter_tag_schema;

/* By its size and its tags; the prefix is the caller's to check. */
bool filter_admits(const struct lifecycle_filter *filter, const struct object_info *version);

#endif
