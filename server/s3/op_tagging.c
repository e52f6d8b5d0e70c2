/* op_tagging.c - reading, replacing and deleting the tags of buckets and objects. */
#include "server/s3/arguments.h"
#include "server/s3/lookup.h"
#include "server/s3/operations.h"
#include "server/s3/render.h"
#include "server/s3/tags.h"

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

struct tags_edit {
    uint64_t bucket_id;
    struct buffer encoded;
};

static void tags_edit_release(struct tags_edit *edit)
{
    buffer_release(&edit->encoded);
}

static int edit_bucket_tags(struct catalog *draft, void *argument, struct error *err)
{
    const struct tags_edit *edit = argument;
    struct bucket_entry *bucket = catalog_bucket_by_id(draft, edit->bucket_id);

    if (!bucket)
        return s3_fail(err, S3_NO_SUCH_BUCKET, "The specified bucket does not exist");
    if (slice_equal(bucket->documents[BUCKET_TAGS], buffer_slice(&edit->encoded)))
        return 0;
    bucket->documents[BUCKET_TAGS] = arena_copy(&draft->arena, buffer_slice(&edit->encoded));
    return 1;
}

static int set_bucket_tags(struct s3_request *request, const struct pairs *tags, struct error *err)
{
    SCOPED(tags_edit) edit = {.bucket_id = request->session.bucket->id};

    tags_encode(tags, &edit.encoded);
    if (cluster_change(request->session.cluster, edit_bucket_tags, &edit, err) < 0)
        return err->code;
    s3_reply_empty(request, 204);
    return 0;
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

static int set_object_tags(struct s3_request *request, const struct pairs *tags, unsigned status,
                           struct error *err)
{
    struct slice version_id;
    struct object_info object;

    if (argument_version_id(request, &version_id, err) < 0 || argument_refuse_conditions(request, err) < 0 ||
        object_amend(request->objects, &request->session, request->key, version_id,
                     &(struct object_amendment){.tags = tags}, &request->arena, &object, err) < 0)
        return err->code;
    render_read_version(request, &object);
    s3_reply_empty(request, status);
    return 0;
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
