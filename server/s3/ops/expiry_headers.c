#include "server/s3/ops/expiry_headers.h"

#include "server/s3/request/reply.h"
#include "tarn/date.h"
#include "tarn/lifecycle.h"

/* The last second of the year 9999: an HTTP date can spell no later one. */
#define DATE_MAX_MS (253402300799 * SECOND_MS)

/* Rules that cannot be read are not applied either. A thousand are large, so they do not stay for the
 * download. */
static struct lifecycle rules_of(const struct s3_request *request, struct arena *arena)
{
    struct lifecycle lifecycle;
    struct error ignored;

    if (lifecycle_of_bucket(request->session.bucket, arena, &lifecycle, &ignored) < 0)
        return (struct lifecycle){0};
    return lifecycle;
}

void render_expiration(struct s3_request *request, const struct object_info *object)
{
    SCOPED(arena) arena = {0};
    struct lifecycle lifecycle = rules_of(request, &arena);
    struct expiry expiry = lifecycle_current_expiry(&lifecycle, request->key, object);
    SCOPED(buffer) id = {0};

    if (!expiry.rule || !object->is_latest)
        return;
    text_add_percent(&id, expiry.rule->id, false);
    s3_reply_headerf(request, "x-amz-expiration", "expiry-date=\"%s\", rule-id=\"%s\"",
                     date_format_http(MIN(expiry.due_ms, DATE_MAX_MS)).text, buffer_string(&id));
}

void render_abort_date(struct s3_request *request, const struct upload_info *upload)
{
    SCOPED(arena) arena = {0};
    struct lifecycle lifecycle = rules_of(request, &arena);
    struct expiry expiry = lifecycle_upload_expiry(&lifecycle, request->key, upload->created_ms);
    SCOPED(buffer) id = {0};

    if (!expiry.rule)
        return;
    text_add_percent(&id, expiry.rule->id, false);
    s3_reply_time(request, "x-amz-abort-date", MIN(expiry.due_ms, DATE_MAX_MS));
    s3_reply_header(request, "x-amz-abort-rule-id", buffer_slice(&id));
}
