#include "server/rpc/stream.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "tarn/base/bytes.h"
#include "tarn/base/text.h"

#define PIECES_MAX 3

void stream_begin(struct stream *stream, const char *address, struct transfer *transfer)
{
    size_t frame_size = transfer->front.size + transfer->bulk.size;

    if (stream->is_upgraded) {
        store_be32(stream->request, (uint32_t)frame_size);
        stream->request_size = STREAM_LENGTH_BYTES;
    } else {
        stream->request_size = (size_t)snprintf((char *)stream->request, sizeof stream->request,
                                                "POST / HTTP/1.1\r\nHost: %.400s\r\nConnection: Upgrade\r\n"
                                                "Upgrade: " STREAM_PROTOCOL "\r\nContent-Length: %zu\r\n\r\n",
                                                address, frame_size);
    }
    stream->transfer = transfer;
    stream->sent = stream->reply_size = 0;
    stream->is_answered = false;
}

static bool is_all_sent(const struct stream *stream)
{
    return stream->sent == stream->request_size + stream->transfer->front.size + stream->transfer->bulk.size;
}

struct pollfd stream_interest(const struct stream *stream)
{
    return (struct pollfd){.fd = stream->socket, .events = is_all_sent(stream) ? POLLIN : POLLIN | POLLOUT};
}

static enum stream_state fail(struct stream *stream, const char *why)
{
    if (stream->transfer->error.code == 0)
        error_set(&stream->transfer->error, ERR_UNAVAILABLE, "%s", why);
    return STREAM_FAILED;
}

static enum stream_state judge_errno(struct stream *stream)
{
    if (errno == EAGAIN || errno == EINTR)
        return STREAM_GOING;
    error_set_errno(&stream->transfer->error, errno, "the connection broke");
    stream->transfer->error.code = ERR_UNAVAILABLE;
    return STREAM_FAILED;
}

ssize_t stream_send_rest(int socket, const struct slice *pieces, size_t count, size_t sent, int flags)
{
    struct iovec runs[PIECES_MAX];
    struct msghdr message = {.msg_iov = runs};

    for (size_t i = 0; i < MIN(count, PIECES_MAX); i++) {
        if (sent < pieces[i].size)
            runs[message.msg_iovlen++] =
                (struct iovec){(void *)(pieces[i].data + sent), pieces[i].size - sent};
        sent -= MIN(sent, pieces[i].size);
    }
    return sendmsg(socket, &message, flags | MSG_NOSIGNAL);
}

enum stream_state stream_send(struct stream *stream)
{
    const struct slice pieces[] = {slice_of(stream->request, stream->request_size), stream->transfer->front,
                                   stream->transfer->bulk};
    ssize_t count = stream_send_rest(stream->socket, pieces, COUNT_OF(pieces), stream->sent, 0);

    if (count < 0)
        return judge_errno(stream);
    stream->sent += (size_t)count;
    return STREAM_GOING;
}

/* Returns how many of the bytes fitted into the reply's first `size`. */
static size_t collect(struct stream *stream, struct slice bytes, size_t size)
{
    size_t count = MIN(bytes.size, size - stream->reply_size);

    memcpy(stream->reply + stream->reply_size, bytes.data, count);
    stream->reply_size += count;
    return count;
}

/* Consumes from *bytes. False if the head is anything but a 101. */
static bool take_http_head(struct stream *stream, struct slice *bytes)
{
    const struct slice version = SLICE("HTTP/1.1 "), blank_line = SLICE("\r\n\r\n");
    size_t before = stream->reply_size, count = collect(stream, *bytes, sizeof stream->reply), end;
    struct slice head = slice_of(stream->reply, stream->reply_size);
    uint64_t status;

    if (!slice_find(head, blank_line, &end)) {
        *bytes = slice_skip(*bytes, count);
        return stream->reply_size < sizeof stream->reply;
    }
    if (!slice_starts_with(head, version) ||
        !text_parse_u64(slice_take(slice_skip(head, version.size), 3), &status))
        return false;
    *bytes = slice_skip(*bytes, end + blank_line.size - before);
    stream->reply_size = 0;
    stream->status = (unsigned)status;
    stream->is_upgraded = status == 101;
    return stream->is_upgraded;
}

static enum stream_state take(struct stream *stream, struct slice bytes)
{
    stream->is_answered = true;
    if (!stream->is_upgraded && !take_http_head(stream, &bytes))
        return fail(stream, "its answer is not that of a tarn node's peer port");
    if (!stream->is_upgraded)
        return STREAM_GOING;
    if (stream->reply_size < STREAM_LENGTH_BYTES) {
        bytes = slice_skip(bytes, collect(stream, bytes, STREAM_LENGTH_BYTES));
        if (stream->reply_size < STREAM_LENGTH_BYTES)
            return STREAM_GOING;
        stream->body_left = load_be32(stream->reply);
    }
    if (bytes.size > stream->body_left ||
        (bytes.size > 0 && !stream->transfer->receive(stream->transfer, bytes)))
        return fail(stream, "its answer is longer than it says");
    stream->body_left -= bytes.size;
    if (stream->body_left > 0)
        return STREAM_GOING;
    stream->is_last |= !is_all_sent(stream);
    return STREAM_DONE;
}

enum stream_state stream_receive(struct stream *stream)
{
    uint8_t scratch[STREAM_SCRATCH_BYTES];

    for (;;) {
        size_t size = 0;
        uint8_t *room = stream->transfer->find_room(stream->transfer, &size);

        if (!room) {
            room = scratch;
            size = sizeof scratch;
        }
        ssize_t count = recv(stream->socket, room, size, 0);
        if (count < 0)
            return judge_errno(stream);
        if (count == 0)
            return fail(stream, "it closed the connection");

        enum stream_state state = take(stream, slice_of(room, (size_t)count));
        if (state != STREAM_GOING || (size_t)count < size)
            return state;
    }
}

bool stream_is_open(const struct stream *stream)
{
    char byte;

    return recv(stream->socket, &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}
