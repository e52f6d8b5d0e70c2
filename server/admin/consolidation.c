/* consolidation.c - asking for consolidation, and following it. */
#include "server/admin/consolidation.h"

json_t *admin_consolidation_json(const struct consolidation_report *report)
{
    static const char *const names[CONSOLIDATION_COUNTS] = {
        [CONSOLIDATED_OBJECTS] = "objects",       [CONSOLIDATED_BYTES] = "bytes",
        [EXTENTS_MADE] = "extents_made",          [EXTENTS_REWRITTEN] = "extents_rewritten",
        [EXTENT_BYTES_DROPPED] = "bytes_dropped", [CONSOLIDATION_FAILURES] = "failures",
    };
    const char *state = !report->answered ? "unknown" : report->working ? "working" : "idle";
    json_t *reply =
        json_pack("{ss sb so so so so}", "state", state, "automatic", report->automatic, "due_objects",
                  json_count(report->due.objects), "due_bytes", json_count(report->due.bytes), "due_extents",
                  json_count(report->due.extents), "problem",
                  report->problem.size > 0 ? json_slice(report->problem) : json_null());

    for (size_t i = 0; i < CONSOLIDATION_COUNTS; i++)
        json_object_set_new(reply, names[i], json_count(report->done.of[i]));
    return reply;
}

static int read_scope(struct admin_call *call, struct consolidation_request *request, struct error *err)
{
    struct slice bucket = query_value(call->query, "bucket");

    request->prefix = query_value(call->query, "prefix");
    if (request->prefix.size > OBJECT_KEY_BYTES_MAX)
        return error_set(err, ERR_INVALID, "a prefix has at most %d bytes", OBJECT_KEY_BYTES_MAX);
    if (!bucket.data)
        return request->prefix.size > 0 ? error_set(err, ERR_INVALID, "a prefix needs a bucket") : 0;
    if (session_select_bucket(call->session, bucket, err) < 0)
        return err->code;
    request->bucket = call->session->bucket->id;
    return 0;
}

/* Without a ticket in the body it makes a new request; with one it follows that. */
int admin_consolidate(struct admin_call *call, struct error *err)
{
    const json_t *ticket = json_object_get(call->body, "ticket");
    struct consolidation_request request = {
        .ticket = ticket ? (uint64_t)json_integer_value(ticket)
                         : registers_now_us(cluster_registers(call->admin->cluster))};
    struct consolidation_report report;

    if (ticket && json_integer_value(ticket) <= 0)
        return error_set(err, ERR_INVALID, "'ticket' must be the number that an earlier reply gave");
    if (read_scope(call, &request, err) < 0)
        return err->code;
    jobs_consolidation_report(call->admin->jobs, call->session->catalog, &request, call->arena, &report);
    if (!report.answered)
        return error_set(err, ERR_UNAVAILABLE,
                         "the node that leads consolidation cannot take the request: %.*s",
                         SLICE_ARGS(report.problem));
    json_object_update_new(call->reply, admin_consolidation_json(&report));
    json_object_set_new(call->reply, "ticket", json_count(request.ticket));
    return 0;
}
