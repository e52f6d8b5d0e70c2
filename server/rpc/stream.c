#include "server/rpc/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/rpc/port.h"
#include "tarn/base/clock.h"
#include "tarn/base/memory.h"

#define LOOKUP_POLL_MS 2
#define DIAL_POLL_MS 100
/* A connection keeps one key. These hold it well below the 2^24.5 records that RFC 8446 allows AES-GCM. */
#define CARRIED_BYTES_MAX (64 * GIB)
#define CALLS_MAX (1 << 22)
/* A stream that has just carried a call is not asked whether it is still open: a call that finds it closed
 * is sent again. */
#define FRESH_MS 20

static void reset(struct stream *stream, struct location *location)
{
    stream->stage = STREAM_DIALS;
    stream->dial = (struct dial){.location = location, .socket = -1};
    stream->connection = (struct connection){
        .socket = -1, .role = CALLER, .credentials = stream->credentials, .host = location->host};
    stream->calls = 0;
}

struct stream *stream_new(const struct credentials *credentials, struct location *location)
{
    struct stream *stream = NEW(struct stream);

    stream->credentials = credentials;
    reset(stream, location);
    return stream;
}

void stream_free(struct stream *stream)
{
    for (struct stream *next; stream; stream = next) {
        next = stream->next;
        if (stream->dial.socket >= 0)
            close(stream->dial.socket);
        connection_release(&stream->connection);
        free(stream);
    }
}

void stream_begin(struct stream *stream, struct transfer *transfer)
{
    stream->transfer = transfer;
    stream->may_have_run = false;
}

/* ---- The stages. Each returns 1 when it is over. ---- */

static int connect_socket(struct stream *stream, struct error *err)
{
    int progress = dial_advance(&stream->dial, err);

    if (progress < 0 && stream->transfer)
        stream->transfer->refused = dial_was_refused(&stream->dial) && !stream->may_have_run;
    if (progress > 0) {
        stream->connection.socket = stream->dial.socket;
        stream->dial.socket = -1;
        stream->since_ms = clock_monotonic_ms();
    }
    return progress;
}

static int receive_reply(struct stream *stream, struct error *err)
{
    struct transfer *transfer = stream->transfer;
    uint8_t scratch[CONNECTION_SCRATCH_BYTES];

    while (!connection_has_whole_frame(&stream->connection)) {
        size_t size = 0;
        uint8_t *room = transfer->find_room(transfer, &size);
        struct slice bytes;
        int progress = connection_receive(&stream->connection, room ? room : scratch,
                                          room ? size : sizeof scratch, false, &bytes, err);

        if (progress <= 0)
            return progress;
        if (!transfer->receive(transfer, bytes))
            return (*err = transfer->error).code;
    }
    return 1;
}

static int go_through_stages(struct stream *stream, struct error *err)
{
    int progress;

    if (stream->stage == STREAM_DIALS) {
        if ((progress = connect_socket(stream, err)) <= 0)
            return progress;
        stream->stage = STREAM_SHAKES;
    }
    if (stream->stage == STREAM_SHAKES) {
        if ((progress = connection_shake(&stream->connection, err)) <= 0)
            return progress;
        stream->stage = STREAM_IDLE;
    }
    if (!stream->transfer)
        return 1;
    if (stream->stage == STREAM_IDLE) {
        connection_begin_frame(&stream->connection, stream->transfer->front, stream->transfer->bulk, 0);
        stream->stage = STREAM_SENDS;
    }
    if (stream->stage == STREAM_SENDS) {
        if ((progress = connection_send(&stream->connection, err)) > 0)
            stream->stage = STREAM_RECEIVES;
        return MIN(progress, 0); /* no reply can be here yet */
    }
    if ((progress = receive_reply(stream, err)) <= 0)
        return progress;
    stream->stage = STREAM_IDLE;
    stream->since_ms = clock_monotonic_ms();
    stream->calls++;
    stream->transfer = NULL;
    return 1;
}

/* A kept connection may have been closed just as it was reused. And the port drops a handshake that drags on,
 * as one does whose owner is busy with a slow client. */
static bool deserves_new_connection(const struct stream *stream)
{
    if (stream->stage == STREAM_SHAKES)
        return clock_monotonic_ms() - stream->since_ms >= PORT_HANDSHAKE_MS_MIN / 2;
    return stream->calls > 0 && stream->connection.in.prefix_size == 0;
}

int stream_advance(struct stream *stream, struct error *err)
{
    int progress = go_through_stages(stream, err);

    if (progress != ERR_UNAVAILABLE || !deserves_new_connection(stream))
        return progress;
    stream->may_have_run |= stream->stage > STREAM_IDLE && stream->connection.out.sent > 0;
    connection_release(&stream->connection);
    reset(stream, stream->dial.location);
    return go_through_stages(stream, err);
}

struct pollfd stream_interest(const struct stream *stream)
{
    if (stream->stage == STREAM_DIALS)
        return (struct pollfd){.fd = stream->dial.socket, .events = POLLOUT};
    if (stream->stage == STREAM_SHAKES)
        return (struct pollfd){.fd = stream->connection.socket,
                               .events = connection_shake_interest(&stream->connection)};
    return (struct pollfd){.fd = stream->connection.socket,
                           .events = stream->stage == STREAM_RECEIVES ? POLLIN : POLLOUT};
}

int stream_patience_ms(const struct stream *stream)
{
    if (stream->stage != STREAM_DIALS)
        return SECOND_MS;
    return stream->dial.socket < 0 ? LOOKUP_POLL_MS : DIAL_POLL_MS;
}

bool stream_is_usable(const struct stream *stream)
{
    char byte;

    if (stream->connection.carried_bytes >= CARRIED_BYTES_MAX || stream->calls >= CALLS_MAX)
        return false;
    return clock_monotonic_ms() - stream->since_ms < FRESH_MS ||
           (recv(stream->connection.socket, &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN);
}
