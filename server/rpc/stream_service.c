#include "server/rpc/stream_service.h"

#include <errno.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "server/rpc/stream.h"
#include "tarn/base/bytes.h"

/* Returns 0 once the connection is of no more use. */
static size_t receive(int socket, uint8_t *room, size_t size, int flags)
{
    ssize_t count;

    do
        count = recv(socket, room, size, flags);
    while (count < 0 && errno == EINTR);
    return count < 0 ? 0 : (size_t)count;
}

static bool receive_call(int socket, struct incoming *incoming)
{
    uint8_t scratch[STREAM_SCRATCH_BYTES];
    size_t count = receive(socket, scratch, sizeof scratch, 0);

    if (count > 0 && count < STREAM_LENGTH_BYTES)
        count += receive(socket, scratch + count, STREAM_LENGTH_BYTES - count, MSG_WAITALL);
    if (count < STREAM_LENGTH_BYTES)
        return false;

    size_t left = load_be32(scratch);
    struct slice bytes = slice_skip(slice_of(scratch, count), STREAM_LENGTH_BYTES);

    while (bytes.size <= left && incoming_feed(incoming, bytes)) {
        left -= bytes.size;
        if (left == 0)
            return true;

        size_t size = 0;
        uint8_t *room = incoming_bulk_room(incoming, &size);

        bytes = room ? slice_of(room, receive(socket, room, MIN(size, left), MSG_WAITALL))
                     : slice_of(scratch, receive(socket, scratch, MIN(sizeof scratch, left), 0));
        if (bytes.size == 0)
            break;
    }
    return false;
}

static bool send_pieces(int socket, const struct slice *pieces, size_t count, int flags)
{
    size_t total = 0;

    for (size_t i = 0; i < count; i++)
        total += pieces[i].size;
    for (size_t sent = 0; sent < total;) {
        ssize_t step = stream_send_rest(socket, pieces, count, sent, flags);

        if (step < 0 && errno != EINTR)
            return false;
        sent += (size_t)MAX(step, 0);
    }
    return true;
}

/* A file that ends early, or cannot be read, cuts the frame short, which the caller sees. */
static bool send_file(int socket, const struct peer_file *file)
{
    off_t offset = (off_t)file->offset, end = offset + (off_t)file->size;

    while (offset < end) {
        ssize_t step = sendfile(socket, file->descriptor, &offset, (size_t)(end - offset));

        if (step == 0 || (step < 0 && errno != EINTR))
            return false;
    }
    return true;
}

static bool answer(int socket, struct incoming *incoming)
{
    const struct peer_file *file = &incoming->reply.bulk_file;
    uint8_t length[STREAM_LENGTH_BYTES];
    struct slice pieces[3] = {slice_of(length, sizeof length)};

    incoming->can_send_file = true;
    if (!incoming_answer(incoming, pieces + 1))
        return false;
    store_be32(length, (uint32_t)(pieces[1].size + pieces[2].size + file->size));
    return send_pieces(socket, pieces, COUNT_OF(pieces), file->size > 0 ? MSG_MORE : 0) &&
           send_file(socket, file);
}

void stream_serve(struct incoming *incoming, int socket)
{
    struct service *service = incoming->service;

    while (answer(socket, incoming)) {
        incoming_release(incoming);
        *incoming = (struct incoming){0};
        incoming_init(incoming, service);
        if (!receive_call(socket, incoming))
            break;
    }
}
