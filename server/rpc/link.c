/* link.c - keeps the plain connections that the dialer has opened, and moves the transfers on them and the
 * dialer's own along together. */
#include "server/rpc/link.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "server/rpc/dialer.h"
#include "server/rpc/stream.h"
#include "tarn/base/clock.h"
#include "tarn/base/memory.h"

#define WAIT_MS_MAX 1000

struct connection {
    struct connection *next;
    char *address;
    struct stream stream;
    bool is_unstarted;
    int64_t idle_since_ms; /* 0 while it is new */
};

struct link {
    struct dialer *dialer;
    int wake_event;
    bool has_unstarted;
    struct connection *streams, *idle_streams; /* the last used first */
    VECTOR(struct pollfd) watched;             /* the wake event, and then the streams */
};

static void close_all(struct connection *list)
{
    while (list) {
        struct connection *connection = list;

        list = connection->next;
        close(connection->stream.socket);
        free(connection->address);
        free(connection);
    }
}

static void push(struct connection **list, struct connection *connection)
{
    connection->next = *list;
    *list = connection;
}

static void take_out(struct connection **list, struct connection *connection)
{
    while (*list != connection)
        list = &(*list)->next;
    *list = connection->next;
    connection->next = NULL;
}

static void start_stream(struct link *link, struct connection *connection, struct transfer *transfer)
{
    connection->is_unstarted = link->has_unstarted = true;
    transfer->transport = connection;
    stream_begin(&connection->stream, connection->address, transfer);
    push(&link->streams, connection);
}

static void on_connected(void *link, int socket, const char *address, struct transfer *transfer)
{
    struct connection *connection = NEW(struct connection);

    connection->address = memory_string(slice_from(address));
    connection->stream.socket = socket;
    start_stream(link, connection, transfer);
}

struct link *link_new(const struct link_tls *tls)
{
    struct link *link = NEW(struct link);

    link->wake_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    link->dialer = link->wake_event < 0 ? NULL : dialer_new(tls, on_connected, link);
    if (link->dialer)
        return link;
    if (link->wake_event >= 0)
        close(link->wake_event);
    free(link);
    return NULL;
}

void link_free(struct link *link)
{
    close_all(link->idle_streams);
    dialer_free(link->dialer);
    close(link->wake_event);
    free(link->watched.items);
    free(link);
}

static void dial(struct link *link, const char *address, struct transfer *transfer, bool is_repeat)
{
    link->has_unstarted = true;
    dialer_start(link->dialer, address, transfer, is_repeat);
}

/* On its way it closes the connections that are too old or too many. */
static struct connection *take_idle_stream(struct link *link, const char *address)
{
    int64_t stale_ms = clock_monotonic_ms() - CONNECTION_IDLE_S_MAX * SECOND_MS;
    struct connection **at = &link->idle_streams;

    for (long passed = 0; *at && passed < CONNECTIONS_KEPT_MAX && (*at)->idle_since_ms > stale_ms; passed++) {
        struct connection *connection = *at;

        if (strcmp(connection->address, address) != 0) {
            at = &connection->next;
            continue;
        }
        take_out(at, connection);
        if (stream_is_open(&connection->stream))
            return connection;
        close_all(connection);
    }
    close_all(*at);
    *at = NULL;
    return NULL;
}

static void settle_stream(struct link *link, struct connection *connection, enum stream_state state)
{
    const struct stream *stream = &connection->stream;

    if (state == STREAM_GOING)
        return;
    take_out(&link->streams, connection);
    if (state == STREAM_FAILED && connection->idle_since_ms != 0 && !stream->is_answered) {
        /* A kept connection may have been closed just as it was reused. */
        stream->transfer->error.code = 0;
        dial(link, connection->address, stream->transfer, stream->sent > 0);
    } else {
        transfer_end(stream->transfer, stream->status);
    }
    connection->idle_since_ms = clock_monotonic_ms();
    if (state == STREAM_DONE && !stream->is_last)
        push(&link->idle_streams, connection);
    else
        close_all(connection);
}

/* Returns whether there are streams that had started earlier. */
static bool send_unstarted(struct link *link)
{
    bool has_others = false;

    for (struct connection *connection = link->streams, *next; connection; connection = next) {
        next = connection->next;
        has_others |= !connection->is_unstarted;
        if (connection->is_unstarted) {
            connection->is_unstarted = false;
            settle_stream(link, connection, stream_send(&connection->stream));
        }
    }
    return has_others;
}

static void advance_streams(struct link *link)
{
    const struct pollfd *seen = link->watched.items + 1;

    for (struct connection *connection = link->streams, *next; connection; connection = next, seen++) {
        enum stream_state state =
            seen->revents & ~POLLOUT ? stream_receive(&connection->stream) : STREAM_GOING;

        next = connection->next;
        if (state == STREAM_GOING && (seen->revents & POLLOUT))
            state = stream_send(&connection->stream);
        settle_stream(link, connection, state);
    }
}

void link_start(struct link *link, const char *address, struct transfer *transfer)
{
    struct connection *connection = take_idle_stream(link, address);

    if (connection)
        start_stream(link, connection, transfer);
    else
        dial(link, address, transfer, false);
}

void link_abort(struct link *link, struct transfer *transfer)
{
    struct connection *connection = link->streams;

    while (connection && connection != transfer->transport)
        connection = connection->next;
    if (connection) {
        take_out(&link->streams, connection);
        close_all(connection);
        transfer_end(transfer, 0);
    } else if (transfer->transport) {
        dialer_abort(link->dialer, transfer);
    }
}

static void watch(struct link *link, int wait_ms)
{
    eventfd_t wakes;

    link->watched.count = 0;
    *VECTOR_PUSH(&link->watched) =
        (struct pollfd){.fd = link->wake_event, .events = wait_ms > 0 ? POLLIN : 0};
    for (const struct connection *connection = link->streams; connection; connection = connection->next)
        *VECTOR_PUSH(&link->watched) = stream_interest(&connection->stream);
    if (dialer_is_busy(link->dialer) && wait_ms > 0) {
        dialer_wait(link->dialer, link->watched.items, link->watched.count, wait_ms);
        wait_ms = 0;
    }
    if (poll(link->watched.items, link->watched.count, wait_ms) <= 0)
        return;
    if (link->watched.items[0].revents)
        (void)eventfd_read(link->wake_event, &wakes);
    advance_streams(link);
}

void link_drive(struct link *link, int64_t wait_ms)
{
    bool has_unstarted = link->has_unstarted;

    link->has_unstarted = false;
    if (send_unstarted(link) || !has_unstarted)
        watch(link, has_unstarted ? 0 : (int)MIN(MAX(wait_ms, 0), WAIT_MS_MAX));
    if (dialer_is_busy(link->dialer)) {
        dialer_advance(link->dialer);
        send_unstarted(link);
    }
}

void link_wake(struct link *link)
{
    (void)eventfd_write(link->wake_event, 1);
}
