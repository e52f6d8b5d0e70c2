#include "server/rpc/stream_service.h"

/* Below these, the copies that a file saves cost less than finding out whether the page cache has it. */
#define CLEAR_FILE_BYTES_MIN (64 * KIB)
#define ENCRYPTED_FILE_BYTES_MIN (512 * KIB)

static bool receive_call(struct connection *connection, struct incoming *incoming)
{
    uint8_t scratch[CONNECTION_SCRATCH_BYTES];
    struct error ignored; /* the caller sees the connection end, and reports that */

    while (!connection_has_whole_frame(connection)) {
        size_t size = 0;
        uint8_t *room = incoming_bulk_room(incoming, &size);
        struct slice bytes;

        if (connection_receive(connection, room ? room : scratch, room ? size : sizeof scratch, room, &bytes,
                               &ignored) <= 0 ||
            !incoming_feed(incoming, bytes))
            return false;
    }
    return true;
}

static bool answer(struct connection *connection, struct incoming *incoming)
{
    const struct peer_file *file = &incoming->reply.bulk_file;
    struct slice frame[2];
    struct error ignored;

    incoming->file_bytes_min = connection->tls ? ENCRYPTED_FILE_BYTES_MIN : CLEAR_FILE_BYTES_MIN;
    if (!incoming_answer(incoming, frame))
        return false;
    connection_begin_frame(connection, frame[0], frame[1], file->size);
    return connection_send(connection, &ignored) > 0 && connection_send_file(connection, file);
}

void stream_serve(struct service *service, struct connection *connection)
{
    for (bool is_open = true; is_open;) {
        SCOPED(incoming) incoming = {.service = service};

        is_open = receive_call(connection, &incoming) && answer(connection, &incoming);
    }
}
