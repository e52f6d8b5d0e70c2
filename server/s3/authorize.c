/* authorize.c - asks access.c about a request, and asks again whenever the catalog moves under it. */
#include "server/s3/call.h"

static int deny(struct error *err)
{
    return s3_fail(err, S3_ACCESS_DENIED, "Access Denied");
}

static bool allows(const struct s3_request *request, const struct session *session, enum s3_action action,
                   struct slice key)
{
    return access_allows(&request->principal, action, session->bucket, key);
}

/* A refusal rests on the catalog alone, and the permission may just have been given through another node. */
static int require(struct s3_request *request, struct session *session, enum s3_action action,
                   struct slice key, struct error *err)
{
    if (allows(request, session, action, key))
        return 0;
    if (session_confirm(session, err) < 0)
        return err->code;
    return allows(request, session, action, key) ? 0 : deny(err);
}

static int check_owner(const struct s3_request *request, const struct session *session, const char *header,
                       struct error *err)
{
    struct slice expected = s3_header(request, header);

    if (expected.data && session->bucket && !slice_equal(expected, session->bucket->owner))
        return s3_fail(err, S3_ACCESS_DENIED, "Access Denied: the bucket's owner is not the one in %s.",
                       header);
    return 0;
}

int call_authorize(struct call *call, struct error *err)
{
    struct s3_request *request = &call->request;
    struct session *session = &request->session;

    if (request->bucket.data && !request->route->bucket_may_be_absent &&
        session_select_bucket(session, request->bucket, err) < 0)
        return err->code;
    if (require(request, session, request->route->action, request->key, err) < 0)
        return err->code;
    call->authorized = true;
    return check_owner(request, session, "x-amz-expected-bucket-owner", err);
}

int call_recheck(struct session *session, void *context, struct error *err)
{
    struct call *call = context;
    const struct s3_request *request = &call->request;

    if (call_reauthenticate(call, session->catalog, err) < 0)
        return err->code;
    if (session == &call->source)
        return !call->source_key.data || allows(request, session, S3_ACTION_GET_OBJECT, call->source_key)
                   ? 0
                   : deny(err);
    return !call->authorized || allows(request, session, request->route->action, request->key) ? 0
                                                                                               : deny(err);
}

int s3_authorize(const struct s3_request *request, enum s3_action action, struct slice key, struct error *err)
{
    return allows(request, &request->session, action, key) ? 0 : deny(err);
}

int s3_open_source(struct s3_request *request, struct slice bucket, struct slice key, struct session **out,
                   struct error *err)
{
    struct call *call = call_of(request);
    struct session *source = &call->source;

    session_init(source, request->session.cluster);
    source->recheck = call_recheck;
    source->recheck_context = call;
    /* The new session may start from a later catalog than the one that knew the key. */
    if (call_reauthenticate(call, source->catalog, err) < 0 ||
        session_select_bucket(source, bucket, err) < 0 ||
        require(request, source, S3_ACTION_GET_OBJECT, key, err) < 0 ||
        check_owner(request, source, "x-amz-source-expected-bucket-owner", err) < 0)
        return err->code;
    call->source_key = arena_copy(&request->arena, key);
    *out = source;
    return 0;
}
