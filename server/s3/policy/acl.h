/* acl.h - canned ACLs, and the two bucket settings that restrain them. An ACL is kept as its name, and the
 * private one as no bytes. Pure. */
#ifndef SERVER_S3_POLICY_ACL_H
#define SERVER_S3_POLICY_ACL_H

#include "tarn/catalog.h"

#define ACL_PUBLIC_READ "public-read"
#define ACL_PUBLIC_READ_WRITE "public-read-write"
#define ACL_AUTHENTICATED_READ "authenticated-read"
#define ACL_BUCKET_OWNER_READ "bucket-owner-read"
#define ACL_BUCKET_OWNER_FULL_CONTROL "bucket-owner-full-control"

#define OWNERSHIP_ENFORCED "BucketOwnerEnforced"
#define OWNERSHIP_PREFERRED "BucketOwnerPreferred"
#define OWNERSHIP_WRITER "ObjectWriter"

/* From x-amz-acl, which may be absent, to what is kept. */
int acl_parse(struct slice header, struct slice *out, struct error *err) MUST_CHECK;
struct slice acl_name(struct slice acl);

bool acl_lets_read(struct slice acl, bool signed_in);
bool acl_lets_write(struct slice acl);
bool acl_is_public(struct slice acl);

/* Whether the bucket's settings let this ACL be set on it, or on one of its objects. */
int acl_check_allowed(const struct bucket_entry *bucket, struct slice acl, struct error *err) MUST_CHECK;
bool acls_are_disabled(const struct bucket_entry *bucket);
bool acls_take_effect(const struct bucket_entry *bucket);

/* Checks the name, and that it goes with the bucket's own ACL. */
int ownership_check(struct slice ownership, struct slice bucket_acl, struct error *err) MUST_CHECK;
/* Whom a new object is shown to belong to. `writer` is absent if it is anonymous. */
struct slice ownership_of_new_object(const struct bucket_entry *bucket, struct slice writer,
                                     struct slice acl);

/* The catalog stores these values. */
enum public_block {
    BLOCK_PUBLIC_ACLS = 1,
    IGNORE_PUBLIC_ACLS = 2,
    BLOCK_PUBLIC_POLICY = 4,
    RESTRICT_PUBLIC_BUCKETS = 8,
};

/* All of them if the setting cannot be read. */
unsigned public_block_of(const struct bucket_entry *bucket);
void public_block_encode(unsigned switches, struct buffer *out);

#endif
