#include "server/s3/ops/bucket_document.h"

#include "server/s3/ops/operations.h"
#include "server/s3/request/reply.h"

struct document_change {
    uint64_t bucket;
    enum bucket_document document;
    struct slice value;
    bucket_document_check *check;
};

static int edit_document(struct catalog *draft, void *argument, struct error *err)
{
    const struct document_change *change = argument;
    struct bucket_entry *bucket = catalog_edit_bucket(draft, change->bucket);

    if (!bucket)
        return s3_fail(err, S3_NO_SUCH_BUCKET, "The specified bucket does not exist");
    if (change->check && change->check(draft, bucket, change->value, err) < 0)
        return err->code;
    if (slice_equal(bucket->documents[change->document], change->value))
        return 0;
    bucket->documents[change->document] = arena_copy(&draft->arena, change->value);
    return 1;
}

int bucket_document_set(struct s3_request *request, enum bucket_document document, struct slice value,
                        bucket_document_check *check, struct error *err)
{
    struct document_change change = {request->session.bucket->id, document, value, check};

    return cluster_change(request->session.cluster, edit_document, &change, err);
}

int op_delete_bucket_document(struct s3_request *request, struct error *err)
{
    s3_reply_empty(request, 204);
    return bucket_document_set(request, request->route->document, SLICE(""), NULL, err);
}
