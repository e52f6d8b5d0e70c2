/* lifecycle.c - reading and replacing a bucket's lifecycle rules. */
#include "server/s3/documents/lifecycle.h"
#include "server/s3/ops/bucket_document.h"
#include "server/s3/ops/operations.h"
#include "server/s3/request/reply.h"

/* Every node holds the whole catalog. A thousand rules of ordinary length fit. */
#define STORED_BYTES_MAX (256 * KIB)

int op_get_bucket_lifecycle(struct s3_request *request, struct error *err)
{
    struct lifecycle lifecycle;
    SCOPED(buffer) xml = {0};

    if (lifecycle_of_bucket(request->session.bucket, &request->arena, &lifecycle, err) < 0)
        return err->code;
    if (lifecycle.rules.count == 0)
        return s3_fail(err, S3_NO_SUCH_LIFECYCLE_CONFIGURATION, "The lifecycle configuration does not exist");
    lifecycle_write_document(&lifecycle, &xml);
    s3_reply_xml(request, &xml);
    return 0;
}

int op_put_bucket_lifecycle(struct s3_request *request, struct error *err)
{
    struct lifecycle lifecycle;
    SCOPED(buffer) stored = {0};

    if (lifecycle_parse(request->body.bytes, &request->arena, &lifecycle, err) < 0)
        return err->code;
    lifecycle_encode(&lifecycle, &stored);
    if (stored.size > STORED_BYTES_MAX)
        return s3_fail(err, S3_INVALID_REQUEST,
                       "The ids, prefixes and tags of the rules cannot take more than %llu KiB in all",
                       STORED_BYTES_MAX / KIB);
    return bucket_document_set(request, BUCKET_LIFECYCLE, buffer_slice(&stored), NULL, err);
}
