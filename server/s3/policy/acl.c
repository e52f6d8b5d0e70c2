#include "server/s3/policy/acl.h"

#include <limits.h>

#include "tarn/base/schema.h"
#include "tarn/s3_error.h"

struct stored_block {
    uint32_t switches;
};

static const struct field block_fields[] = {FIELD(1, stored_block, switches, .always = true)};
static SCHEMA(block_schema, stored_block, block_fields, "a public access block");

static bool is_for_bucket_owner(struct slice acl)
{
    return slice_is(acl, ACL_BUCKET_OWNER_READ) || slice_is(acl, ACL_BUCKET_OWNER_FULL_CONTROL);
}

int acl_parse(struct slice header, struct slice *out, struct error *err)
{
    if (header.size == 0 || slice_is(header, "private"))
        *out = SLICE("");
    else if (acl_is_public(header) || is_for_bucket_owner(header))
        *out = header;
    else if (slice_is(header, "aws-exec-read") || slice_is(header, "log-delivery-write"))
        return s3_fail(err, S3_NOT_IMPLEMENTED, "The ACL %.*s is for a service that tarn does not have",
                       SLICE_ARGS(header));
    else
        return s3_fail(err, S3_INVALID_ARGUMENT, "x-amz-acl does not name a canned ACL");
    return 0;
}

struct slice acl_name(struct slice acl)
{
    return acl.size > 0 ? acl : SLICE("private");
}

bool acl_lets_read(struct slice acl, bool signed_in)
{
    return slice_is(acl, ACL_PUBLIC_READ) || acl_lets_write(acl) ||
           (signed_in && slice_is(acl, ACL_AUTHENTICATED_READ));
}

bool acl_lets_write(struct slice acl)
{
    return slice_is(acl, ACL_PUBLIC_READ_WRITE);
}

bool acl_is_public(struct slice acl)
{
    return acl.size > 0 && acl_lets_read(acl, true);
}

bool acls_are_disabled(const struct bucket_entry *bucket)
{
    return slice_is(bucket->documents[BUCKET_OWNERSHIP], OWNERSHIP_ENFORCED);
}

bool acls_take_effect(const struct bucket_entry *bucket)
{
    return !acls_are_disabled(bucket) && !(public_block_of(bucket) & IGNORE_PUBLIC_ACLS);
}

int acl_check_allowed(const struct bucket_entry *bucket, struct slice acl, struct error *err)
{
    if (acls_are_disabled(bucket) && acl.size > 0 && !slice_is(acl, ACL_BUCKET_OWNER_FULL_CONTROL))
        return s3_fail(err, S3_ACCESS_CONTROL_LIST_NOT_SUPPORTED, "The bucket does not allow ACLs");
    if (acl_is_public(acl) && public_block_of(bucket) & BLOCK_PUBLIC_ACLS)
        return s3_fail(err, S3_ACCESS_DENIED, "Access Denied: the bucket has BlockPublicAcls set");
    return 0;
}

int ownership_check(struct slice ownership, struct slice bucket_acl, struct error *err)
{
    bool enforced = slice_is(ownership, OWNERSHIP_ENFORCED);

    if (!enforced && !slice_is(ownership, OWNERSHIP_PREFERRED) && !slice_is(ownership, OWNERSHIP_WRITER))
        return s3_fail(err, S3_INVALID_ARGUMENT,
                       "The object ownership must be " OWNERSHIP_ENFORCED ", " OWNERSHIP_PREFERRED
                       " or " OWNERSHIP_WRITER);
    if (enforced && acl_is_public(bucket_acl))
        return s3_fail(err, S3_INVALID_BUCKET_ACL_WITH_OBJECT_OWNERSHIP,
                       "With " OWNERSHIP_ENFORCED ", the bucket's ACL must be private");
    return 0;
}

struct slice ownership_of_new_object(const struct bucket_entry *bucket, struct slice writer, struct slice acl)
{
    bool handed_over = slice_is(bucket->documents[BUCKET_OWNERSHIP], OWNERSHIP_PREFERRED) &&
                       slice_is(acl, ACL_BUCKET_OWNER_FULL_CONTROL);

    return !writer.data || handed_over || acls_are_disabled(bucket) ? bucket->owner : writer;
}

unsigned public_block_of(const struct bucket_entry *bucket)
{
    struct stored_block block;
    struct error unreadable;

    if (schema_decode(&block_schema, bucket->documents[BUCKET_PUBLIC_ACCESS_BLOCK], NULL, &block,
                      &unreadable) < 0)
        return UINT_MAX;
    return block.switches;
}

void public_block_encode(unsigned switches, struct buffer *out)
{
    schema_encode(&block_schema, &(struct stored_block){switches}, out);
}
