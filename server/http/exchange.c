/* exchange.c - reads a request's head, and decides when its reply goes out. */
#include "server/http/exchange.h"

#include <stdlib.h>
#include <string.h>

#include "tarn/base/text.h"

/* A refused body up to this size is read and dropped, which keeps the connection usable. */
#define DRAINED_BYTES_MAX (64 * KIB)

struct exchange *exchange_new(struct MHD_Connection *connection, const char *target,
                              const struct http_handler *handler, bool secure)
{
    size_t size = strlen(target);
    struct exchange *exchange = memory_zeroed(1, sizeof *exchange + size + 1);

    memcpy(exchange->target, target, size + 1);
    exchange->request.target = slice_of(exchange->target, size);
    exchange->request.secure = secure;
    exchange->connection = connection;
    exchange->handler = handler;
    return exchange;
}

static enum http_method method_of(const char *name)
{
    static const char *const names[] = {
        [HTTP_GET] = "GET",   [HTTP_HEAD] = "HEAD",     [HTTP_PUT] = "PUT",
        [HTTP_POST] = "POST", [HTTP_DELETE] = "DELETE", [HTTP_OPTIONS] = "OPTIONS",
    };

    for (enum http_method method = HTTP_GET; method < COUNT_OF(names); method++)
        if (strcmp(name, names[method]) == 0)
            return method;
    return HTTP_OTHER;
}

struct header_list {
    struct arena *arena;
    struct http_header *items;
    size_t count;
};

static enum MHD_Result collect_header(void *context, enum MHD_ValueKind kind, const char *name,
                                      size_t name_size, const char *value, size_t value_size)
{
    struct header_list *list = context;

    (void)kind;
    list->items[list->count++] = (struct http_header){
        .name = arena_lower_case(list->arena, slice_of(name, name_size)),
        .value = value ? slice_trim(slice_of(value, value_size)) : SLICE(""),
    };
    return MHD_YES;
}

static void read_headers(struct exchange *exchange)
{
    struct http_request *request = &exchange->request;
    int count = MHD_get_connection_values_n(exchange->connection, MHD_HEADER_KIND, NULL, NULL);
    struct header_list list = {
        .arena = &request->arena,
        .items = ARENA_ARRAY(&request->arena, struct http_header, (size_t)MAX(count, 1)),
    };

    MHD_get_connection_values_n(exchange->connection, MHD_HEADER_KIND, collect_header, &list);
    request->headers = list.items;
    request->header_count = list.count;
}

static bool refuse(struct http_request *request, unsigned status, const char *why)
{
    http_reply_text(request, status, "text/plain", slice_from(why));
    return false;
}

/* Whatever leaves the end of the body in doubt is refused: a proxy in front might see another end. */
static bool read_framing(struct exchange *exchange)
{
    struct http_request *request = &exchange->request;
    size_t framings = 0;

    for (size_t i = 0; i < request->header_count; i++) {
        const struct http_header *header = &request->headers[i];

        if (slice_equal(header->name, SLICE("content-length"))) {
            framings++;
            if (!text_parse_u64(header->value, &request->body_size) ||
                request->body_size == HTTP_SIZE_UNKNOWN)
                return refuse(request, MHD_HTTP_BAD_REQUEST, "Content-Length is not a number.\n");
        } else if (slice_equal(header->name, SLICE("transfer-encoding"))) {
            /* Untrimmed, as libmicrohttpd compares it. */
            const char *coding =
                MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, "Transfer-Encoding");
            framings++;
            request->body_size = HTTP_SIZE_UNKNOWN;
            if (!slice_is_nocase(slice_from(coding), "chunked"))
                return refuse(request, MHD_HTTP_NOT_IMPLEMENTED, "Transfer-Encoding may only be chunked.\n");
        }
    }
    if (framings > 1)
        return refuse(request, MHD_HTTP_BAD_REQUEST, "Send one Content-Length or one Transfer-Encoding.\n");
    return true;
}

static bool is_worth_draining(const struct http_request *request)
{
    return request->body_size == 0 ||
           (request->body_size <= DRAINED_BYTES_MAX && !http_header(request, "expect").data);
}

/* A reply queued here suppresses "100 Continue" and closes the connection, so most wait for the last call. */
static enum MHD_Result take_head(struct exchange *exchange, const char *method)
{
    struct http_request *request = &exchange->request;

    exchange->head_read = true;
    request->method_name = method;
    request->method = method_of(method);
    read_headers(exchange);
    request->client =
        forwarding_find_client(exchange->proxies, &exchange->peer, &exchange->proxy_header, request);
    if (read_framing(exchange)) {
        exchange->begun = true;
        exchange->handler->begin(exchange->handler->context, request);
        if (!exchange->reply.status || is_worth_draining(request))
            return MHD_YES;
    }
    exchange->body_unread = true;
    return reply_queue(exchange, true);
}

static enum MHD_Result take_body(struct exchange *exchange, struct slice bytes)
{
    const struct http_handler *handler = exchange->handler;
    struct http_request *request = &exchange->request;

    exchange->received += bytes.size;
    if (exchange->reply.status || !handler->body)
        return MHD_YES;
    handler->body(handler->context, request, bytes);
    if (!exchange->reply.status || exchange->received == request->body_size)
        return MHD_YES;
    exchange->body_unread = true;
    reply_interrupt(exchange);
    return MHD_NO;
}

enum MHD_Result exchange_advance(struct exchange *exchange, const char *method, struct slice upload,
                                 bool last)
{
    if (!exchange->head_read)
        return take_head(exchange, method);
    if (exchange->body_unread)
        return MHD_NO;
    if (upload.size > 0)
        return take_body(exchange, upload);
    if (!exchange->reply.status)
        exchange->handler->end(exchange->handler->context, &exchange->request);
    return reply_queue(exchange, last);
}

void exchange_finish(struct exchange *exchange)
{
    reply_release(&exchange->reply);
    if (exchange->begun && exchange->handler->release)
        exchange->handler->release(exchange->handler->context, &exchange->request);
    if (exchange->body_unread)
        wire_linger(exchange->connection);
    arena_release(&exchange->request.arena);
    free(exchange);
}

struct slice http_header(const struct http_request *request, const char *name)
{
    struct slice wanted = slice_from(name);

    for (size_t i = 0; i < request->header_count; i++)
        if (slice_equal(request->headers[i].name, wanted))
            return request->headers[i].value;
    return (struct slice){0};
}
