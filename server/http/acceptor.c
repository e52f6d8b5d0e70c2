#include "server/http/acceptor.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tarn/base/buffer.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/thread.h"

/* The protocol asks for at least three seconds, to cover a retransmission. */
#define HEADER_WAIT_MS (5 * SECOND_MS)
/* Connections that still owe their header. More are closed at once. */
#define PENDING_MAX 1024
#define TICK_MS 250
#define NO_FILES_PAUSE_US 10000

union socket_address {
    struct sockaddr any;
    struct sockaddr_in6 largest;
};

struct pending {
    int socket;
    union socket_address peer;
    socklen_t peer_size;
    int64_t deadline_ms;
    struct buffer received; /* the part of the header that has been taken off the socket */
};

struct acceptor {
    int listener;
    const struct http_proxies *proxies;
    struct MHD_Daemon *daemon;
    struct thread *thread;
    atomic_bool stopping;

    /* The thread's own. */
    struct pending pending[PENDING_MAX];
    size_t pending_count;
    int64_t next_warning_ms;

    /* By socket. Every connection sets its entry before it is handed over, so none sees an earlier one's. */
    struct mutex lock;
    VECTOR(struct proxy_header) headers;
};

static void note_header(struct acceptor *acceptor, int socket, struct proxy_header header)
{
    LOCK_SCOPE(&acceptor->lock);

    while (acceptor->headers.count <= (size_t)socket)
        (void)VECTOR_PUSH(&acceptor->headers);
    acceptor->headers.items[socket] = header;
}

struct proxy_header acceptor_header_of(struct acceptor *acceptor, int socket)
{
    LOCK_SCOPE(&acceptor->lock);

    return acceptor->headers.items[socket];
}

static void hand_over(struct acceptor *acceptor, struct pending *pending, struct proxy_header header)
{
    buffer_release(&pending->received);
    note_header(acceptor, pending->socket, header);
    /* If this fails, libmicrohttpd closes the socket. */
    (void)MHD_add_connection(acceptor->daemon, pending->socket, &pending->peer.any, pending->peer_size);
}

static void drop(struct pending *pending)
{
    buffer_release(&pending->received);
    close(pending->socket);
}

static void refuse(struct acceptor *acceptor, struct pending *pending, const char *why)
{
    struct network peer = network_of_socket(&pending->peer.any);

    if (clock_monotonic_ms() >= acceptor->next_warning_ms) {
        acceptor->next_warning_ms = clock_monotonic_ms() + MINUTE_MS;
        log_warning("closed a connection from the trusted proxy %s, as --proxy-protocol is on and %s; check "
                    "that the proxy is set to use that protocol",
                    network_address_text(&peer).text, why);
    }
    drop(pending);
}

/* Peeks first, so as to take the header and not a byte more. True if the connection still owes some. */
static bool read_header(struct acceptor *acceptor, struct pending *pending)
{
    struct buffer *received = &pending->received;
    size_t before = received->size, room = PROXY_HEADER_BYTES_MAX - before;
    uint8_t *fresh = buffer_reserve(received, room);
    ssize_t seen = recv(pending->socket, fresh, room, MSG_PEEK);
    struct proxy_header header;
    struct error err;

    if (seen < 0 && (errno == EAGAIN || errno == EINTR))
        return true;
    /* A health check may only connect. */
    if (seen <= 0) {
        drop(pending);
        return false;
    }
    received->size += (size_t)seen;

    int size = proxy_header_parse(buffer_slice(received), &header, &err);
    size_t wanted = size > 0 ? (size_t)size - before : (size_t)seen;

    if (size < 0)
        refuse(acceptor, pending, err.message);
    else if (recv(pending->socket, fresh, wanted, 0) != (ssize_t)wanted)
        drop(pending);
    else if (size > 0)
        hand_over(acceptor, pending, header);
    else
        return true;
    return false;
}

static void accept_one(struct acceptor *acceptor)
{
    struct pending fresh = {.peer_size = sizeof fresh.peer,
                            .deadline_ms = clock_monotonic_ms() + HEADER_WAIT_MS};

    fresh.socket =
        accept4(acceptor->listener, &fresh.peer.any, &fresh.peer_size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fresh.socket < 0) {
        /* The listener then stays readable. */
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
            clock_sleep_us(NO_FILES_PAUSE_US);
        return;
    }

    struct network peer = network_of_socket(&fresh.peer.any);
    if (!proxies_include(acceptor->proxies, &peer))
        hand_over(acceptor, &fresh, (struct proxy_header){0});
    else if (!read_header(acceptor, &fresh))
        return;
    else if (acceptor->pending_count == PENDING_MAX)
        refuse(acceptor, &fresh, "too many connections have yet to send their PROXY header");
    else
        acceptor->pending[acceptor->pending_count++] = fresh;
}

/* `watched` is index for index with the pending connections. */
static void serve_pending(struct acceptor *acceptor, const struct pollfd *watched)
{
    int64_t now_ms = clock_monotonic_ms();
    size_t kept = 0;

    for (size_t i = 0; i < acceptor->pending_count; i++) {
        struct pending *pending = &acceptor->pending[i];

        if (watched[i].revents && !read_header(acceptor, pending))
            continue;
        if (now_ms >= pending->deadline_ms)
            refuse(acceptor, pending, "its PROXY header did not come in time");
        else
            acceptor->pending[kept++] = *pending;
    }
    acceptor->pending_count = kept;
}

static void run(void *argument)
{
    struct acceptor *acceptor = argument;
    struct pollfd watched[1 + PENDING_MAX] = {{.fd = acceptor->listener, .events = POLLIN}};

    while (!acceptor->stopping) {
        for (size_t i = 0; i < acceptor->pending_count; i++)
            watched[1 + i] = (struct pollfd){.fd = acceptor->pending[i].socket, .events = POLLIN};
        if (poll(watched, 1 + acceptor->pending_count, TICK_MS) < 0)
            continue;
        serve_pending(acceptor, watched + 1);
        if (watched[0].revents)
            accept_one(acceptor);
    }
    while (acceptor->pending_count > 0)
        drop(&acceptor->pending[--acceptor->pending_count]);
}

struct acceptor *acceptor_new(int listener, const struct http_proxies *proxies, struct MHD_Daemon *daemon)
{
    struct acceptor *acceptor = NEW(struct acceptor);

    acceptor->listener = listener;
    acceptor->proxies = proxies;
    acceptor->daemon = daemon;
    return acceptor;
}

int acceptor_start(struct acceptor *acceptor, struct error *err)
{
    return thread_start("http-accept", run, acceptor, &acceptor->thread, err);
}

void acceptor_stop(struct acceptor *acceptor)
{
    acceptor->stopping = true;
    shutdown(acceptor->listener, SHUT_RDWR);
    thread_join(acceptor->thread);
}

void acceptor_free(struct acceptor *acceptor)
{
    if (acceptor)
        free(acceptor->headers.items);
    free(acceptor);
}
