#include "server/rpc/remote_call.h"

#include <stdlib.h>

#include "tarn/base/clock.h"

static int make_room(struct remote_call *remote, struct error *err)
{
    const struct envelope *envelope = &remote->reader.envelope;
    uint8_t *room = remote->call.reply_room;

    if (!envelope->is_reply || envelope->from_node != remote->call.node)
        return error_set(err, ERR_UNAVAILABLE, "another node has its address");
    if (room && envelope->bulk_size > remote->call.reply_room_size)
        return error_set(err, ERR_TOO_LARGE, "its reply is larger than was asked for");
    remote->reader.head =
        buffer_extend(&remote->reply, envelope->head_size + (room ? 0 : envelope->bulk_size));
    remote->reader.bulk = room ? room : remote->reader.head + envelope->head_size;
    return 0;
}

static bool is_heard(const struct remote_call *remote)
{
    return !remote->orphaned || remote->listener.listen;
}

static bool receive(struct transfer *transfer, struct slice bytes)
{
    struct remote_call *remote = (struct remote_call *)transfer;

    while (is_heard(remote) && bytes.size > 0) {
        int status = frame_reader_feed(&remote->reader, &bytes, &transfer->error);

        if (status < 0 || (status == FRAME_NEEDS_ROOM && make_room(remote, &transfer->error) < 0))
            return false;
    }
    return true;
}

static uint8_t *find_room(struct transfer *transfer, size_t *size)
{
    struct remote_call *remote = (struct remote_call *)transfer;

    return remote->orphaned ? NULL : frame_reader_bulk_room(&remote->reader, size);
}

struct remote_call *remote_call_new(uint32_t self, const struct peer_call *call)
{
    struct remote_call *remote = NEW(struct remote_call);

    remote->call = *call;
    remote->call.head = (struct slice){0};
    chunk_ref(call->bulk_owner);
    chunk_ref(call->reply_owner);
    remote->began_us = clock_monotonic_us();

    int64_t timeout_ms = MAX(call->deadline_ms - remote->began_us / 1000, 0);
    struct envelope envelope = {
        .from_node = self,
        .to_node = call->node,
        .revision = call->revision,
        .method = call->method,
        .timeout_ms = (uint32_t)MIN(timeout_ms, DAY_MS),
        .caller_verifies_bulk = call->reply_room != NULL,
    };
    frame_encode(&envelope, call->head, call->bulk, &remote->front);
    remote->transfer.front = buffer_slice(&remote->front);
    remote->transfer.bulk = call->bulk;
    remote->transfer.receive = receive;
    remote->transfer.find_room = find_room;
    return remote;
}

void remote_call_free(struct remote_call *remote)
{
    if (!remote)
        return;
    chunk_unref(remote->call.bulk_owner);
    chunk_unref(remote->call.reply_owner);
    buffer_release(&remote->front);
    buffer_release(&remote->reply);
    free(remote);
}

bool remote_call_check(struct remote_call *remote, struct link *link, int64_t now_ms)
{
    if (!remote->transfer.ended && now_ms >= remote->call.deadline_ms) {
        link_abort(link, &remote->transfer);
        error_set(&remote->transfer.error, ERR_TIMEOUT, "no answer in time");
    }
    return remote->transfer.ended;
}

void remote_call_conclude(struct remote_call *remote, struct peer_table *table, struct peer_result *result)
{
    const struct envelope *envelope = &remote->reader.envelope;
    struct error *failure = &remote->transfer.error;
    uint32_t node = remote->call.node;

    *result =
        (struct peer_result){.tag = remote->call.tag, .node = node, .refused = remote->transfer.refused};
    result->elapsed_us = clock_monotonic_us() - remote->began_us;
    if (failure->code < 0 || (is_heard(remote) && frame_reader_finish(&remote->reader, failure) < 0)) {
        peer_table_note_silence(table, node, remote->began_us);
        error_set(&result->error, failure->code == ERR_TIMEOUT ? ERR_TIMEOUT : ERR_UNAVAILABLE, "node %u: %s",
                  node, failure->message);
        return;
    }
    bool is_record_call =
        remote->call.method >= PEER_METHODS_RECORD && remote->call.method < PEER_METHODS_SHARD;
    peer_table_note_answer(table, node, is_record_call && !remote->orphaned ? result->elapsed_us : 0);
    result->answered = true;
    result->head = slice_of(remote->reader.head, envelope->head_size);
    result->bulk = slice_of(remote->reader.bulk, envelope->bulk_size);
    if (envelope->code < 0)
        error_set(&result->error, envelope->code, "%.*s", SLICE_ARGS(envelope->message));
}
