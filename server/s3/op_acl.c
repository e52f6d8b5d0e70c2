/* op_acl.c - the ACLs of buckets and objects. Every ACL is private, so setting that one changes nothing, and
 * setting any other is refused. */
#include "server/s3/arguments.h"
#include "server/s3/lookup.h"
#include "server/s3/operations.h"
#include "server/s3/render.h"
#include "server/s3/xml_reader.h"

static int reply_private(struct s3_request *request, struct slice owner)
{
    SCOPED(buffer) xml = {0};

    xml_open_document(&xml, "AccessControlPolicy");
    render_user(&xml, "Owner", owner);
    xml_open(&xml, "AccessControlList");
    xml_open(&xml, "Grant");
    buffer_add_string(&xml, "<Grantee xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\" "
                            "xsi:type=\"CanonicalUser\">");
    xml_put_text(&xml, "ID", owner);
    xml_put_text(&xml, "DisplayName", owner);
    xml_close(&xml, "Grantee");
    xml_put_string(&xml, "Permission", "FULL_CONTROL");
    xml_close(&xml, "Grant");
    xml_close(&xml, "AccessControlList");
    return render_finish(request, &xml, "AccessControlPolicy");
}

static bool names_user(const struct xml_node *user, struct slice name)
{
    return slice_equal(slice_trim(xml_child_text(user, "ID")), name);
}

static bool is_private_policy(const struct xml_node *policy, struct slice owner)
{
    const struct xml_node *list = xml_child(policy, "AccessControlList");
    const struct xml_node *grant = list ? list->child : NULL;
    const struct xml_node *stated_owner = xml_child(policy, "Owner");

    return grant && !grant->next && (!stated_owner || names_user(stated_owner, owner)) &&
           names_user(xml_child(grant, "Grantee"), owner) &&
           slice_is(slice_trim(xml_child_text(grant, "Permission")), "FULL_CONTROL");
}

static int accept_private(struct s3_request *request, struct slice owner, struct error *err)
{
    static const char *const fields[] = {"Owner", "AccessControlList", NULL};
    const struct xml_node *policy;

    if (s3_header(request, "x-amz-acl").size > 0) {
        if (request->body.bytes.size > 0)
            return s3_fail(err, S3_INVALID_REQUEST,
                           "Give either x-amz-acl or an AccessControlPolicy, not both");
        return argument_private_acl(request, owner, err);
    }
    if (xml_parse(request->body.bytes, "AccessControlPolicy", &request->arena, &policy, err) < 0 ||
        xml_check_fields(policy, fields, err) < 0)
        return err->code;
    if (!is_private_policy(policy, owner))
        return s3_fail(err, S3_NOT_IMPLEMENTED,
                       "The only ACL that is implemented is one grant of FULL_CONTROL to the owner");
    return 0;
}

int op_get_bucket_acl(struct s3_request *request, struct error *err)
{
    (void)err;
    return reply_private(request, request->session.bucket->owner);
}

int op_put_bucket_acl(struct s3_request *request, struct error *err)
{
    return accept_private(request, request->session.bucket->owner, err);
}

int op_get_object_acl(struct s3_request *request, struct error *err)
{
    SCOPED(object_view) view = {0};

    if (lookup_version(request, (struct object_query){0}, &view, err) < 0)
        return err->code;
    render_read_version(request, &view.info);
    return reply_private(request, view.info.attributes.owner);
}

int op_put_object_acl(struct s3_request *request, struct error *err)
{
    SCOPED(object_view) view = {0};

    if (argument_refuse_conditions(request, err) < 0 ||
        lookup_version(request, (struct object_query){0}, &view, err) < 0)
        return err->code;
    render_read_version(request, &view.info);
    return accept_private(request, view.info.attributes.owner, err);
}
