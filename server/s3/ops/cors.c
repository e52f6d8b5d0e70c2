/* cors.c - a bucket's CORS rules, and browsers' preflight requests. */
#include "server/s3/documents/cors.h"
#include "server/s3/ops/bucket_document.h"
#include "server/s3/ops/operations.h"
#include "server/s3/request/reply.h"

int op_get_bucket_cors(struct s3_request *request, struct error *err)
{
    struct slice stored = request->session.bucket->documents[BUCKET_CORS];
    SCOPED(buffer) xml = {0};

    if (stored.size == 0)
        return s3_fail(err, S3_NO_SUCH_CORS_CONFIGURATION, "The CORS configuration does not exist");
    cors_write_document(stored, &xml);
    s3_reply_xml(request, &xml);
    return 0;
}

int op_put_bucket_cors(struct s3_request *request, struct error *err)
{
    SCOPED(buffer) stored = {0};

    if (cors_encode(request->body.bytes, &request->arena, &stored, err) < 0)
        return err->code;
    return bucket_document_set(request, BUCKET_CORS, buffer_slice(&stored), NULL, err);
}

/* The rule's headers are added as they are to any other reply. */
int op_preflight(struct s3_request *request, struct error *err)
{
    if (s3_header(request, "origin").size == 0 ||
        s3_header(request, "access-control-request-method").size == 0)
        return s3_fail(err, S3_BAD_REQUEST,
                       "A preflight request needs Origin and Access-Control-Request-Method");
    if (!cors_find_rule(request->session.bucket->documents[BUCKET_CORS], request->http).data)
        return s3_fail(err, S3_ACCESS_FORBIDDEN,
                       "None of the bucket's CORS rules allows this origin, method and headers");
    return 0;
}
