/* access.h - who is asking, and what they may do. */
#ifndef TARN_S3_ACCESS_H
#define TARN_S3_ACCESS_H

#include "tarn/catalog.h"

/* As policies name them: S3_ACTION_GET_OBJECT is s3:GetObject. */
enum s3_action {
    S3_ACTION_LIST_ALL_MY_BUCKETS,
    S3_ACTION_CREATE_BUCKET,
    S3_ACTION_DELETE_BUCKET,
    S3_ACTION_LIST_BUCKET,
    S3_ACTION_LIST_BUCKET_VERSIONS,
    S3_ACTION_LIST_BUCKET_MULTIPART_UPLOADS,
    S3_ACTION_GET_BUCKET_ACL,
    S3_ACTION_PUT_BUCKET_ACL,
    S3_ACTION_GET_BUCKET_CORS,
    S3_ACTION_GET_BUCKET_LOCATION,
    S3_ACTION_GET_BUCKET_OBJECT_LOCK_CONFIGURATION,
    S3_ACTION_GET_BUCKET_OWNERSHIP_CONTROLS,
    S3_ACTION_GET_BUCKET_POLICY,
    S3_ACTION_GET_BUCKET_PUBLIC_ACCESS_BLOCK,
    S3_ACTION_GET_BUCKET_REQUEST_PAYMENT,
    S3_ACTION_GET_BUCKET_TAGGING,
    S3_ACTION_PUT_BUCKET_TAGGING,
    S3_ACTION_GET_BUCKET_VERSIONING,
    S3_ACTION_PUT_BUCKET_VERSIONING,
    S3_ACTION_GET_ENCRYPTION_CONFIGURATION,
    S3_ACTION_GET_LIFECYCLE_CONFIGURATION,
    S3_ACTION_GET_OBJECT,
    S3_ACTION_PUT_OBJECT,
    S3_ACTION_DELETE_OBJECT,
    S3_ACTION_GET_OBJECT_ACL,
    S3_ACTION_PUT_OBJECT_ACL,
    S3_ACTION_GET_OBJECT_ATTRIBUTES,
    S3_ACTION_GET_OBJECT_TAGGING,
    S3_ACTION_PUT_OBJECT_TAGGING,
    S3_ACTION_DELETE_OBJECT_TAGGING,
    S3_ACTION_ABORT_MULTIPART_UPLOAD,
    S3_ACTION_LIST_MULTIPART_UPLOAD_PARTS,
};

struct principal {
    struct slice name; /* what bucket_entry.owner holds; absent for an anonymous request */
    bool admin;
    const struct key_entry *key; /* NULL for the root key, and for an anonymous request */
};

/* The one place that decides. `bucket` is NULL for actions that need none to exist; `key` is absent for
 * actions on a bucket. */
bool access_allows(const struct principal *principal, enum s3_action action,
                   const struct bucket_entry *bucket, struct slice key);

#endif
