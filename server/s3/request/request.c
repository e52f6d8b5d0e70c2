/* request.c - what an operation reads from its request, and notes for its reply. */
#include <stdarg.h>

#include "server/s3/request/reply.h"
#include "tarn/date.h"

struct slice s3_header(const struct s3_request *request, const char *name)
{
    return headers_get(&request->head.headers, name);
}

struct slice s3_query(const struct s3_request *request, const char *name)
{
    return query_value(&request->head.address.query, name);
}

static struct s3_field field_of(struct s3_request *request, const char *name, struct slice value)
{
    return (struct s3_field){name, arena_copy(&request->arena, value)};
}

void s3_reply_header(struct s3_request *request, const char *name, struct slice value)
{
    struct s3_field field = field_of(request, name, value);

    *ARENA_PUSH(&request->arena, &request->reply.headers) = field;
}

void s3_reply_headerf(struct s3_request *request, const char *name, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    struct s3_field field = {name, slice_from(arena_vprintf(&request->arena, format, arguments))};
    va_end(arguments);
    *ARENA_PUSH(&request->arena, &request->reply.headers) = field;
}

void s3_reply_time(struct s3_request *request, const char *name, int64_t time_ms)
{
    s3_reply_header(request, name, slice_from(date_format_http(time_ms).text));
}

void s3_reply_bytes(struct s3_request *request, unsigned status, struct slice body)
{
    request->reply.status = status;
    request->reply.body = body;
    request->reply.streamed = false;
}

void s3_reply_empty(struct s3_request *request, unsigned status)
{
    s3_reply_bytes(request, status, SLICE(""));
}

void s3_reply_xml(struct s3_request *request, struct buffer *document)
{
    buffer_release(&request->reply.owned_body);
    request->reply.owned_body = *document;
    *document = (struct buffer){0};
    s3_reply_header(request, "Content-Type", SLICE("application/xml"));
    s3_reply_bytes(request, 200, buffer_slice(&request->reply.owned_body));
}

void s3_reply_stream(struct s3_request *request, unsigned status, uint64_t size, s3_source *source)
{
    request->reply.status = status;
    request->reply.streamed = true;
    request->reply.stream_size = size;
    request->reply.source = source;
}

void s3_error_header(struct s3_request *request, const char *name, struct slice value)
{
    struct s3_field field = field_of(request, name, value);

    *ARENA_PUSH(&request->arena, &request->reply.error_headers) = field;
}

void s3_error_detail(struct s3_request *request, const char *element, struct slice text)
{
    struct s3_field field = field_of(request, element, text);

    *ARENA_PUSH(&request->arena, &request->reply.error_details) = field;
}
