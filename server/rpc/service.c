#include "server/rpc/service.h"

#include <unistd.h>

#include "tarn/base/clock.h"

#define MEMORY_WAIT_MS (5 * SECOND_MS)

void service_init(struct service *service, const struct peer_options *options)
{
    size_t head_bytes = MAX(options->memory_bytes / 4, 2 * PEER_HEAD_BYTES_MAX);

    service->options = (struct peer_options){
        .self = options->self,
        .revision = options->revision,
        .catch_up = options->catch_up,
        .context = options->context,
    };
    service->head_pool = pool_new(head_bytes);
    service->bulk_pool =
        pool_new(MAX(options->memory_bytes, head_bytes + 2 * PEER_BULK_BYTES_MAX) - head_bytes);
}

void service_release(struct service *service)
{
    pool_free(service->head_pool);
    pool_free(service->bulk_pool);
}

static uint64_t own_revision(const struct service *service)
{
    return service->options.revision ? service->options.revision(service->options.context) : 0;
}

int service_run(struct service *service, uint8_t method, const struct peer_request *request,
                struct peer_reply *reply, struct error *err)
{
    const struct peer_options *options = &service->options;

    if (method >= PEER_METHODS_END || !service->handlers[method].run)
        return error_set(err, ERR_UNSUPPORTED, "node %u does not know peer method %u", options->self, method);
    if (method >= PEER_METHODS_RECORD && request->from_node != options->self && options->catch_up &&
        request->revision > own_revision(service) &&
        options->catch_up(options->context, request->from_node, request->revision, request->deadline_ms,
                          err) < 0)
        return error_set(err, ERR_UNAVAILABLE, "node %u cannot fetch the newer catalog: %s", options->self,
                         err->message);

    int code = service->handlers[method].run(service->handlers[method].context, request, reply, err);
    if (code < 0)
        return err->code = code;
    if (reply->head.size > PEER_HEAD_BYTES_MAX ||
        reply->bulk.size + reply->bulk_file.size > PEER_BULK_BYTES_MAX) {
        peer_reply_release(reply);
        return error_set(err, ERR_TOO_LARGE, "the reply to peer method %u is too large to send", method);
    }
    return 0;
}

void peer_reply_release(struct peer_reply *reply)
{
    buffer_release(&reply->head);
    chunk_unref(reply->bulk_owner);
    if (reply->bulk_file.size > 0)
        (void)close(reply->bulk_file.descriptor);
    *reply = (struct peer_reply){0};
}

static int make_room(struct incoming *incoming, struct error *err)
{
    const struct envelope *envelope = &incoming->reader.envelope;
    struct service *service = incoming->service;
    int64_t wait_ms = MIN(envelope->timeout_ms, MEMORY_WAIT_MS);

    incoming->deadline_ms = clock_monotonic_ms() + envelope->timeout_ms;
    if (envelope->is_reply || envelope->to_node != service->options.self)
        return error_set(err, ERR_UNAVAILABLE, "this is node %u, not node %u", service->options.self,
                         envelope->to_node);
    /* Bulk first: whoever waits for it must not sit on memory that record calls need. */
    if (envelope->bulk_size > 0) {
        if (pool_take(service->bulk_pool, envelope->bulk_size, wait_ms, &incoming->bulk, err) < 0)
            return err->code;
        incoming->reader.bulk = incoming->bulk->data;
    }
    if (pool_take(service->head_pool, envelope->head_size, wait_ms, &incoming->head, err) < 0)
        return err->code;
    incoming->reader.head = incoming->head->data;
    return 0;
}

bool incoming_feed(struct incoming *incoming, struct slice bytes)
{
    while (incoming->failure.code == 0 && bytes.size > 0)
        if (frame_reader_feed(&incoming->reader, &bytes, &incoming->failure) == FRAME_NEEDS_ROOM)
            make_room(incoming, &incoming->failure);
    return incoming->failure.code == 0 || incoming->reader.has_envelope;
}

uint8_t *incoming_bulk_room(const struct incoming *incoming, size_t *size)
{
    return incoming->failure.code == 0 ? frame_reader_bulk_room(&incoming->reader, size) : NULL;
}

static int run_call(struct incoming *incoming, struct error *err)
{
    const struct envelope *envelope = &incoming->reader.envelope;

    if (frame_reader_finish(&incoming->reader, err) < 0)
        return err->code = ERR_UNAVAILABLE; /* ERR_CORRUPT would accuse what the callee has stored */
    struct peer_request request = {
        .from_node = envelope->from_node,
        .revision = envelope->revision,
        .deadline_ms = incoming->deadline_ms,
        .head = slice_of(incoming->reader.head, envelope->head_size),
        .bulk = slice_of(incoming->reader.bulk, envelope->bulk_size),
        .bulk_owner = incoming->bulk,
        .pool = incoming->service->bulk_pool,
        .file_bytes_min = envelope->caller_verifies_bulk ? incoming->file_bytes_min : 0,
    };
    return service_run(incoming->service, envelope->method, &request, &incoming->reply, err);
}

static void release_request(struct incoming *incoming)
{
    chunk_unref(incoming->head);
    chunk_unref(incoming->bulk);
    incoming->head = incoming->bulk = NULL;
}

bool incoming_answer(struct incoming *incoming, struct slice frame[2])
{
    const struct envelope *call = &incoming->reader.envelope;

    if (!incoming->reader.has_envelope)
        return false;
    int code = incoming->failure.code < 0 ? incoming->failure.code : run_call(incoming, &incoming->failure);
    struct envelope envelope = {
        .is_reply = true,
        .from_node = incoming->service->options.self,
        .to_node = call->from_node,
        .revision = own_revision(incoming->service),
        .caller_verifies_bulk = call->caller_verifies_bulk,
        .code = code,
        .message = slice_from(code < 0 ? incoming->failure.message : NULL),
        .bulk_size = incoming->reply.bulk_file.size,
    };
    release_request(incoming);
    frame[1] = code < 0 ? (struct slice){0} : incoming->reply.bulk;
    frame_encode(&envelope, buffer_slice(&incoming->reply.head), frame[1], &incoming->front);
    frame[0] = buffer_slice(&incoming->front);
    return true;
}

void incoming_release(struct incoming *incoming)
{
    release_request(incoming);
    peer_reply_release(&incoming->reply);
    buffer_release(&incoming->front);
}
