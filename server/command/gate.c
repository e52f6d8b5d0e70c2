#include "server/command/gate.h"

#define ERROR_XML(code, message)                                                                      \
    SLICE("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Error><Code>" code "</Code><Message>" message \
          "</Message></Error>")

static void answer_while_starting(struct http_request *request)
{
    if (slice_is(request->target, "/-/health/live"))
        http_reply_text(request, 200, "text/plain", SLICE("live\n"));
    else
        http_reply_text(
            request, 503, "application/xml",
            ERROR_XML("ServiceUnavailable", "This node is starting; its log says what it waits for."));
}

static void on_begin(void *context, struct http_request *request)
{
    struct gate *gate = context;

    if (!gate->is_open) {
        request->state = gate;
        answer_while_starting(request);
    } else if (gate->is_short_of_memory && !slice_starts_with(request->target, SLICE("/-/"))) {
        request->state = gate;
        http_reply_header(request, "Connection", SLICE("close"));
        http_reply_text(request, 503, "application/xml",
                        ERROR_XML("SlowDown", "This node is short of memory."));
    } else {
        gate->behind.begin(gate->behind.context, request);
    }
}

static void on_body(void *context, struct http_request *request, struct slice bytes)
{
    const struct gate *gate = context;

    gate->behind.body(gate->behind.context, request, bytes);
}

static void on_end(void *context, struct http_request *request)
{
    const struct gate *gate = context;

    gate->behind.end(gate->behind.context, request);
}

static void on_release(void *context, struct http_request *request)
{
    const struct gate *gate = context;

    if (request->state != gate)
        gate->behind.release(gate->behind.context, request);
}

struct http_handler gate_handler(struct gate *gate)
{
    return (struct http_handler){on_begin, on_body, on_end, on_release, gate};
}

void gate_open(struct gate *gate, struct http_handler behind)
{
    gate->behind = behind;
    gate->is_open = true;
}
