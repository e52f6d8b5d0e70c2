#include "server/s3/access.h"

bool access_allows(const struct principal *principal, enum s3_action action,
                   const struct bucket_entry *bucket, struct slice key)
{
    (void)key;
    if (!principal->name.data)
        return false;
    if (principal->admin || action == S3_ACTION_LIST_ALL_MY_BUCKETS)
        return true;
    if (action == S3_ACTION_CREATE_BUCKET)
        return principal->key && principal->key->create_buckets;
    return bucket && slice_equal(bucket->owner, principal->name);
}
