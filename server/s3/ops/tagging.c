/* tagging.c - reading, replacing and deleting the tags of buckets and objects. */
#include "server/s3/documents/tags.h"
#include "server/s3/ops/bucket_document.h"
#include "server/s3/ops/lookup.h"
#include "server/s3/ops/operations.h"
#include "server/s3/ops/render.h"
#include "server/s3/policy/authorize.h"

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

static int set_bucket_tags(struct s3_request *request, const struct pairs *tags, struct error *err)
{
    SCOPED(buffer) encoded = {0};

    tags_encode(tags, &encoded);
    s3_reply_empty(request, 204);
    return bucket_document_set(request, BUCKET_TAGS, buffer_slice(&encoded), err);
}

int op_put_bucket_tagging(struct s3_request *request, struct error *err)
{
    struct pairs tags;

    if (tags_parse_document(request->body.bytes, BUCKET_TAGS_MAX, &request->arena, &tags, err) < 0)
        return err->code;
    return set_bucket_tags(request, &tags, err);
}

int op_delete_bucket_tagging(struct s3_request *request, struct error *err)
{
    return set_bucket_tags(request, &(struct pairs){0}, err);
}

int op_get_object_tagging(struct s3_request *request, struct error *err)
{
    SCOPED(object_view) view = {0};

    if (lookup_version(request, (struct object_query){0}, &view, err) < 0)
        return err->code;
    render_read_version(request, &view.info);
    return reply_with_tags(request, &view.info.attributes.tags);
}

struct tags_change {
    struct s3_request *request;
    struct object_amendment amendment;
};

static int check_object_tags(const struct object_info *object, void *context, struct error *err)
{
    const struct tags_change *change = context;

    return s3_authorize_amendment(change->request, object, &change->amendment, err);
}

static int set_object_tags(struct s3_request *request, const struct pairs *tags, unsigned status,
                           struct error *err)
{
    struct tags_change change = {request, {.tags = tags, .check = check_object_tags, .context = &change}};

    s3_reply_empty(request, status);
    return lookup_and_amend(request, &change.amendment, err);
}

int op_put_object_tagging(struct s3_request *request, struct error *err)
{
    struct pairs tags;

    if (tags_parse_document(request->body.bytes, OBJECT_TAGS_MAX, &request->arena, &tags, err) < 0)
        return err->code;
    return set_object_tags(request, &tags, 200, err);
}

int op_delete_object_tagging(struct s3_request *request, struct error *err)
{
    return set_object_tags(request, &(struct pairs){0}, 204, err);
}
