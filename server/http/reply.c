/* reply.c - notes what a handler answers, and hands it to libmicrohttpd. */
#include <stdlib.h>
#include <string.h>

#include "server/http/exchange.h"
#include "tarn/base/buffer.h"

/* What a stream is copied through: few system calls, yet small enough to stay in the processor's cache. */
#define STREAM_BLOCK_BYTES (256 * KIB)

void http_reply_header(struct http_request *request, const char *name, struct slice value)
{
    /* libmicrohttpd refuses an empty value, and clients trim the space. */
    char *text = arena_string(&request->arena, value.size ? value : SLICE(" "));

    for (size_t i = 0; i < value.size; i++)
        if ((uint8_t)text[i] < ' ' || text[i] == '\x7f')
            text[i] = ' ';
    const char *own_name = arena_string(&request->arena, slice_from(name));
    *ARENA_PUSH(&request->arena, &exchange_of(request)->reply.headers) =
        (struct reply_header){own_name, text};
}

void http_reply_clear_headers(struct http_request *request)
{
    exchange_of(request)->reply.headers.count = 0;
}

void reply_release(struct reply *reply)
{
    if (reply->release)
        reply->release(reply->argument);
    free(reply->block);
    *reply = (struct reply){.status = reply->status, .headers = reply->headers};
}

void http_reply_memory(struct http_request *request, unsigned status, struct slice body,
                       void (*release)(void *), void *argument)
{
    struct reply *reply = &exchange_of(request)->reply;

    reply_release(reply);
    reply->status = status;
    reply->bytes = body;
    reply->release = release;
    reply->argument = argument;
}

void http_reply_text(struct http_request *request, unsigned status, const char *content_type,
                     struct slice body)
{
    http_reply_header(request, "Content-Type", slice_from(content_type));
    http_reply_memory(request, status, arena_copy(&request->arena, body), NULL, NULL);
}

void http_reply_stream(struct http_request *request, unsigned status, uint64_t size, http_source *source,
                       void *argument)
{
    struct reply *reply = &exchange_of(request)->reply;

    reply_release(reply);
    reply->status = status;
    reply->streamed = true;
    reply->size = size;
    reply->source = source;
    reply->argument = argument;
}

unsigned http_reply_status(const struct http_request *request)
{
    return ((const struct exchange *)request)->reply.status;
}

/* Returns 1 once reply->bytes holds something, and else what the source said last. */
static int refill(struct reply *reply)
{
    while (reply->bytes.size == 0 && reply->source) {
        reply->source_status = reply->source(reply->argument, &reply->bytes);
        if (reply->source_status <= 0) {
            reply->source = NULL;
            reply->bytes.size = 0;
        }
    }
    return reply->bytes.size > 0 ? 1 : reply->source_status;
}

/* Each return costs two system calls and wakes the client, so a sized reply fills the room first. */
static ssize_t read_stream(void *context, uint64_t position, char *out, size_t room)
{
    struct reply *reply = context;
    bool sized = reply->size != HTTP_SIZE_UNKNOWN;
    size_t filled = 0;

    room = MIN(room, reply->size - position);
    while (filled < room && (sized || filled == 0) && refill(reply) > 0) {
        struct slice piece = slice_take(reply->bytes, room - filled);

        memcpy(out + filled, piece.data, piece.size);
        reply->bytes = slice_skip(reply->bytes, piece.size);
        filled += piece.size;
    }
    if (filled > 0)
        return (ssize_t)filled;
    return !sized && reply->source_status == 0 ? MHD_CONTENT_READER_END_OF_STREAM
                                               : MHD_CONTENT_READER_END_WITH_ERROR;
}

static struct MHD_Response *respond_from_memory(const struct reply *reply)
{
    return MHD_create_response_from_buffer(reply->bytes.size, (void *)reply->bytes.data,
                                           MHD_RESPMEM_PERSISTENT);
}

/* Makes one piece of a short stream, or of as much as came before it failed. */
static void join_pieces(struct reply *reply)
{
    reply->block = memory_resize(NULL, reply->size, 1);
    ssize_t size = read_stream(reply, 0, reply->block, reply->size);
    reply->bytes = slice_of(reply->block, (size_t)MAX(size, 0));
}

static struct MHD_Response *respond_from_stream(struct reply *reply, bool bodiless)
{
    bool sized = reply->size != HTTP_SIZE_UNKNOWN;

    if (bodiless || reply->size == 0)
        return MHD_create_response_from_callback(sized ? reply->size : 0, 1, read_stream, reply, NULL);
    if (!sized)
        return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 4 * KIB, read_stream, reply, NULL);
    if (refill(reply) <= 0)
        return NULL;
    if (reply->bytes.size < reply->size && reply->size <= STREAM_BLOCK_BYTES)
        join_pieces(reply);
    /* One piece leaves in one system call with its headers, and libmicrohttpd has no block to clear. */
    if (reply->bytes.size == reply->size)
        return respond_from_memory(reply);
    return MHD_create_response_from_callback(reply->size, MIN(reply->size, STREAM_BLOCK_BYTES), read_stream,
                                             reply, NULL);
}

static struct MHD_Response *respond(struct exchange *exchange)
{
    struct reply *reply = &exchange->reply;
    bool bodiless = exchange->request.method == HTTP_HEAD || reply->status == MHD_HTTP_NOT_MODIFIED;

    return reply->streamed ? respond_from_stream(reply, bodiless) : respond_from_memory(reply);
}

enum MHD_Result reply_queue(struct exchange *exchange, bool last)
{
    struct reply *reply = &exchange->reply;
    struct MHD_Response *response = respond(exchange);

    if (!response)
        return MHD_NO;
    for (size_t i = 0; i < reply->headers.count; i++)
        MHD_add_response_header(response, reply->headers.items[i].name, reply->headers.items[i].value);
    if (last)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");

    enum MHD_Result result = MHD_queue_response(exchange->connection, reply->status, response);
    MHD_destroy_response(response);
    return result;
}

void reply_interrupt(struct exchange *exchange)
{
    const struct reply *reply = &exchange->reply;
    SCOPED(buffer) text = {0};

    if (reply->streamed)
        return;
    buffer_printf(&text, "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Length: %zu\r\n", reply->status,
                  MHD_get_reason_phrase_for(reply->status), reply->bytes.size);
    for (size_t i = 0; i < reply->headers.count; i++)
        buffer_printf(&text, "%s: %s\r\n", reply->headers.items[i].name, reply->headers.items[i].value);
    buffer_add_string(&text, "\r\n");
    if (exchange->request.method != HTTP_HEAD)
        buffer_add(&text, reply->bytes);
    wire_send(exchange->connection, exchange->request.secure, buffer_slice(&text));
}
