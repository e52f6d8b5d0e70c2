#include "server/s3/ops/lookup.h"

#include "server/s3/ops/arguments.h"
#include "server/s3/ops/render.h"
#include "server/s3/policy/authorize.h"
#include "tarn/date.h"

static void describe_delete_marker(struct s3_request *request, const struct object_info *marker, bool by_id)
{
    s3_error_header(request, "x-amz-delete-marker", SLICE("true"));
    s3_error_header(request, "x-amz-version-id", slice_from(marker->version_id.text));
    if (by_id) {
        s3_error_header(request, "Last-Modified", slice_from(date_format_http(marker->modified_ms).text));
        s3_error_header(request, "Allow", SLICE("DELETE"));
    }
}

int lookup_version(struct s3_request *request, struct object_query query, struct object_view *view,
                   struct error *err)
{
    query.key = request->key;
    if (argument_version_id(request, &query.version_id, err) < 0)
        return err->code;

    int result = object_open(request->objects, &request->session, &query, view, err);

    result = s3_authorize_found(request, result, &view->info, err);
    if (result == ERR_NOT_FOUND && view->info.delete_marker)
        describe_delete_marker(request, &view->info, query.version_id.data != NULL);
    return result;
}

struct amending {
    struct s3_request *request;
    const struct object_amendment *amendment;
};

static int check_amendment(const struct object_info *version, void *context, struct error *err)
{
    const struct amending *amending = context;
    const struct object_amendment *amendment = amending->amendment;

    if (s3_authorize_amendment(amending->request, version, amendment, err) < 0)
        return err->code;
    return amendment->check ? amendment->check(version, amendment->context, err) : 0;
}

int lookup_and_amend(struct s3_request *request, const struct object_amendment *amendment, struct error *err)
{
    struct slice version_id;
    struct object_info object = {0};
    struct amending amending = {request, amendment};
    struct object_amendment authorized = *amendment;

    authorized.check = check_amendment;
    authorized.context = &amending;
    if (argument_version_id(request, &version_id, err) < 0 || argument_refuse_conditions(request, err) < 0)
        return err->code;
    if (object_amend(request->objects, &request->session, request->key, version_id, &authorized,
                     &request->arena, &object, err) < 0)
        return s3_authorize_found(request, err->code, &object, err);
    render_read_version(request, &object);
    return 0;
}

static struct slice prefixed_header(struct s3_request *request, const char *prefix, const char *name)
{
    return s3_header(request, *prefix ? arena_printf(&request->arena, "%s%s", prefix, name) : name);
}

struct preconditions lookup_preconditions(struct s3_request *request, const char *prefix)
{
    return (struct preconditions){
        .if_match = prefixed_header(request, prefix, "if-match"),
        .if_unmodified_since = prefixed_header(request, prefix, "if-unmodified-since"),
        .if_none_match = prefixed_header(request, prefix, "if-none-match"),
        .if_modified_since = prefixed_header(request, prefix, "if-modified-since"),
    };
}

int lookup_fail_precondition(struct s3_request *request, const char *prefix,
                             enum failed_precondition condition, struct error *err)
{
    const char *name = arena_printf(&request->arena, "%s%s", prefix, precondition_name(condition));

    s3_error_detail(request, "Condition", slice_from(name));
    return s3_fail(err, S3_PRECONDITION_FAILED, "%s does not hold", name);
}
