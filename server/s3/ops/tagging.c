/* tagging.c - the tags of buckets and objects. */
#include "server/s3/documents/tags.h"
#include "server/s3/ops/bucket_document.h"
#include "server/s3/ops/lookup.h"
#include "server/s3/ops/operations.h"
#include "server/s3/ops/render.h"

static int reply_with_tags(struct s3_request *request, const struct pairs *tags)
{
    SCOPED(buffer) xml = {0};

    tags_write_document(tags, &xml);
    s3_reply_xml(request, &xml);
    return 0;
}

int op_get_bucket_tagging(struct s3_request *request, struct error *err)
{
    struct pairs tags;

    if (tags_decode(request->session.bucket->documents[BUCKET_TAGS], &request->arena, &tags, err) < 0)
        return err->code;
    if (tags.count == 0)
        return s3_fail(err, S3_NO_SUCH_TAG_SET, "The TagSet does not exist");
    return reply_with_tags(request, &tags);
}

int op_put_bucket_tagging(struct s3_request *request, struct error *err)
{
    struct pairs tags;
    SCOPED(buffer) encoded = {0};

    if (tags_parse_document(request->body.bytes, BUCKET_TAGS_MAX, &request->arena, &tags, err) < 0)
        return err->code;
    tags_encode(&tags, &encoded);
    s3_reply_empty(request, 204);
    return bucket_document_set(request, BUCKET_TAGS, buffer_slice(&encoded), NULL, err);
}

int op_get_object_tagging(struct s3_request *request, struct error *err)
{
    SCOPED(object_view) view = {0};

    if (lookup_version(request, (struct object_query){0}, &view, err) < 0)
        return err->code;
    render_read_version(request, &view.info);
    return reply_with_tags(request, &view.info.attributes.tags);
}

int op_put_object_tagging(struct s3_request *request, struct error *err)
{
    struct pairs tags;

    if (tags_parse_document(request->body.bytes, OBJECT_TAGS_MAX, &request->arena, &tags, err) < 0)
        return err->code;
    return lookup_and_amend(request, &(struct object_amendment){.tags = &tags}, err);
}

int op_delete_object_tagging(struct s3_request *request, struct error *err)
{
    s3_reply_empty(request, 204);
    return lookup_and_amend(request, &(struct object_amendment){.tags = &(struct pairs){0}}, err);
}
