#include "server/peer/stream.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "tarn/base/text.h"

/* Holds a record with its inline bytes. Longer replies have room of their own. */
#define SCRATCH_BYTES (20 * KIB)

void stream_begin(struct stream *stream, const char *address, struct transfer *transfer)
{
    int size = snprintf(stream->request, sizeof stream->request,
                        "POST / HTTP/1.1\r\nHost: %.400s\r\nContent-Length: %zu\r\n\r\n", address,
                        transfer->front.size + transfer->bulk.size);

    stream->transfer = transfer;
    stream->request_size = (size_t)size;
    stream->sent = stream->reply_size = 0;
    stream->status = 0;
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

enum stream_state stream_send(struct stream *stream)
{
    const struct slice pieces[] = {slice_of(stream->request, stream->request_size), stream->transfer->front,
                                   stream->transfer->bulk};
    struct iovec runs[COUNT_OF(pieces)];
    struct msghdr message = {.msg_iov = runs};
    size_t behind = stream->sent;

    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        if (behind < pieces[i].size)
            runs[message.msg_iovlen++] =
                (struct iovec){(void *)(pieces[i].data + behind), pieces[i].size - behind};
        behind -= MIN(behind, pieces[i].size);
    }
    ssize_t count = sendmsg(stream->socket, &message, MSG_NOSIGNAL);
    if (count < 0)
        return judge_errno(stream);
    stream->sent += (size_t)count;
    return STREAM_GOING;
}

/* True for a 200 with a length. */
static bool read_head(struct stream *stream, struct slice head)
{
    struct slice line, name, value;
    uint64_t status;
    bool has_length = false;

    if (!slice_starts_with(head, SLICE("HTTP/1.1 ")) ||
        !text_parse_u64(slice_take(slice_skip(head, SLICE("HTTP/1.1 ").size), 3), &status))
        return false;
    stream->status = (unsigned)status;
    while (slice_next_piece(&head, '\n', &line)) {
        slice_cut(line, ':', &name, &value);
        if (slice_is_nocase(name, "content-length"))
            has_length = text_parse_u64(slice_trim(value), &stream->body_left);
        else if (slice_is_nocase(name, "connection"))
            stream->is_last = slice_is_nocase(slice_trim(value), "close");
    }
    return status == 200 && has_length;
}

/* Consumes from *bytes. */
static bool take_head(struct stream *stream, struct slice *bytes)
{
    const struct slice blank_line = SLICE("\r\n\r\n");
    size_t before = stream->reply_size, end;
    size_t count = MIN(bytes->size, sizeof stream->reply - before);

    memcpy(stream->reply + before, bytes->data, count);
    stream->reply_size += count;
    bool is_whole = slice_find(slice_of(stream->reply, stream->reply_size), blank_line, &end);

    *bytes = slice_skip(*bytes, is_whole ? end + blank_line.size - before : count);
    return is_whole ? read_head(stream, slice_of(stream->reply, end))
                    : stream->reply_size < sizeof stream->reply;
}

static enum stream_state take(struct stream *stream, struct slice bytes)
{
    if (stream->status == 0 && !take_head(stream, &bytes))
        return fail(stream, "its answer is not that of a tarn node's peer port");
    if (stream->status == 0)
        return STREAM_GOING;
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
    uint8_t scratch[SCRATCH_BYTES];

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
