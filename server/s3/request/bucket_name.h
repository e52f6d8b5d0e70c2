/* bucket_name.h - S3's rules for the name of a new bucket. */
#ifndef SERVER_S3_REQUEST_BUCKET_NAME_H
#define SERVER_S3_REQUEST_BUCKET_NAME_H

#include "tarn/base/error.h"
#include "tarn/base/slice.h"

/* ERR_INVALID, InvalidBucketName, with the rule that the name breaks. */
int bucket_name_check(struct slice name, struct error *err) MUST_CHECK;

#endif
