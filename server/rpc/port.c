/* port.c - one thread accepts connections and shakes hands on all of them without blocking. Only a connection
 * whose caller has proved itself gets a thread, and memory for messages. */
#include "server/rpc/port.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/http/listener.h"
#include "server/rpc/stream_service.h"
#include "server/rpc/transport.h"
#include "tarn/base/log.h"
#include "tarn/base/memory.h"

#define CONNECTIONS_MAX 16384
#define ACCEPTS_PER_ROUND_MAX 32
#define ROUND_MS_MAX 250
#define STOP_GRACE_MS SECOND_MS
#define COMPLAINT_INTERVAL_MS MINUTE_MS

struct caller {
    struct peer_port *port;
    struct connection connection;
    int64_t accepted_ms;
    struct thread *thread;
    bool has_ended; /* under the port's lock; its socket is closed then */
};

struct peer_port {
    struct service *service;
    const struct credentials *credentials;
    int listener;
    struct thread *acceptor;
    atomic_bool is_stopping;

    /* The acceptor's, until it has stopped. */
    struct caller *shaking[PORT_HANDSHAKES_MAX]; /* the oldest first */
    size_t shaking_count;
    VECTOR(struct caller *) served;
    int64_t complain_ms, accept_ms;

    struct mutex lock;
    struct condition ended;
    size_t running;
};

static void caller_free(struct caller *caller)
{
    thread_join(caller->thread);
    connection_release(&caller->connection);
    free(caller);
}

static bool may_complain(struct peer_port *port)
{
    if (clock_monotonic_ms() < port->complain_ms)
        return false;
    port->complain_ms = clock_monotonic_ms() + COMPLAINT_INTERVAL_MS;
    return true;
}

/* ---- Serving ---- */

static void serve(void *argument)
{
    struct caller *caller = argument;
    struct peer_port *port = caller->port;

    stream_serve(port->service, &caller->connection);
    LOCK_SCOPE(&port->lock);
    connection_release(&caller->connection);
    caller->has_ended = true;
    port->running--;
    condition_signal(&port->ended);
}

static int start_serving(struct peer_port *port, struct caller *caller, struct error *err)
{
    struct timeval timeout = {.tv_sec = PORT_IDLE_MS_MAX / SECOND_MS};
    int socket = caller->connection.socket;

    if (setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) < 0 ||
        setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
        fcntl(socket, F_SETFL, 0) < 0)
        return error_set_errno(err, errno, "cannot set up its socket");
    LOCK_SCOPE(&port->lock);
    if (port->running == CONNECTIONS_MAX)
        return error_set(err, ERR_BUSY, "%d connections are open already", CONNECTIONS_MAX);
    if (thread_start("peer-call", serve, caller, &caller->thread, err) < 0)
        return err->code;
    port->running++;
    *VECTOR_PUSH(&port->served) = caller;
    return 0;
}

static void free_ended(struct peer_port *port)
{
    LOCK_SCOPE(&port->lock);

    for (size_t i = port->served.count; port->served.count > port->running && i-- > 0;)
        if (port->served.items[i]->has_ended) {
            caller_free(port->served.items[i]);
            port->served.items[i] = port->served.items[--port->served.count];
        }
}

/* ---- Shaking hands ---- */

/* True while the handshake goes on. Otherwise the connection is served or freed. */
static bool shake(struct peer_port *port, struct caller *caller)
{
    struct error err;
    int progress = connection_shake(&caller->connection, &err);

    if (progress == 0)
        return true;
    if (progress > 0 && start_serving(port, caller, &err) == 0)
        return false;
    bool is_node = caller->connection.theirs.node != 0; /* and not tarn doctor */
    if ((progress > 0 || caller->connection.is_mismatched) && is_node && may_complain(port))
        log_warning("refused a connection from node %u: %s", caller->connection.theirs.node, err.message);
    caller_free(caller);
    return false;
}

static void advance_handshakes(struct peer_port *port, const struct pollfd *seen)
{
    int64_t overdue_ms = clock_monotonic_ms() - PORT_HANDSHAKE_MS_MAX;
    size_t kept = 0;

    for (size_t i = 0; i < port->shaking_count; i++) {
        struct caller *caller = port->shaking[i];

        if (caller->accepted_ms <= overdue_ms)
            caller_free(caller);
        else if (!seen[i].revents || shake(port, caller))
            port->shaking[kept++] = caller;
    }
    port->shaking_count = kept;
}

/* The place that a new connection would take, or PORT_HANDSHAKES_MAX if it must wait. A node's hello is there
 * when it is accepted, so whoever has shown none goes first, and cannot keep the nodes out. */
static size_t find_place(const struct peer_port *port)
{
    if (port->shaking_count < PORT_HANDSHAKES_MAX)
        return port->shaking_count;
    for (size_t i = 0; i < PORT_HANDSHAKES_MAX; i++)
        if (port->shaking[i]->connection.stage == CONNECTION_AWAITS_HELLO)
            return i;
    return clock_monotonic_ms() - port->shaking[0]->accepted_ms >= PORT_HANDSHAKE_MS_MIN
               ? 0
               : PORT_HANDSHAKES_MAX;
}

static bool accept_one(struct peer_port *port)
{
    size_t place = find_place(port);

    if (place == PORT_HANDSHAKES_MAX)
        return false;
    int socket = accept4(port->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0) {
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
            port->accept_ms = clock_monotonic_ms() + ROUND_MS_MAX;
        return false;
    }
    struct caller *caller = NEW(struct caller);
    caller->port = port;
    caller->accepted_ms = clock_monotonic_ms();
    caller->connection =
        (struct connection){.socket = socket, .role = CALLEE, .credentials = port->credentials};
    if (!shake(port, caller))
        return true;
    if (place < port->shaking_count) {
        caller_free(port->shaking[place]);
        for (port->shaking_count--; place < port->shaking_count; place++)
            port->shaking[place] = port->shaking[place + 1];
    }
    port->shaking[port->shaking_count++] = caller;
    return true;
}

static void run_acceptor(void *argument)
{
    struct peer_port *port = argument;
    struct pollfd watched[1 + PORT_HANDSHAKES_MAX];

    while (!port->is_stopping) {
        bool accepts = find_place(port) < PORT_HANDSHAKES_MAX && clock_monotonic_ms() >= port->accept_ms;

        watched[0] = (struct pollfd){.fd = port->listener, .events = accepts ? POLLIN : 0};
        for (size_t i = 0; i < port->shaking_count; i++) {
            const struct connection *connection = &port->shaking[i]->connection;

            watched[1 + i] =
                (struct pollfd){.fd = connection->socket, .events = connection_shake_interest(connection)};
        }
        (void)poll(watched, 1 + port->shaking_count, ROUND_MS_MAX);
        advance_handshakes(port, watched + 1);
        for (size_t i = 0; watched[0].revents && i < ACCEPTS_PER_ROUND_MAX && accept_one(port); i++)
            continue;
        free_ended(port);
    }
    while (port->shaking_count > 0)
        caller_free(port->shaking[--port->shaking_count]);
}

/* ---- Starting and stopping ---- */

int peer_port_start(struct service *service, struct transport *transport, const char *address,
                    struct peer_port **out, struct error *err)
{
    const int silence_s = PORT_HANDSHAKE_MS_MAX / SECOND_MS;
    uint16_t number;
    int listener = listener_open(address, &number, err);

    if (listener < 0)
        return error_wrap(err, "the peer port (--peer-listen)");
    /* The kernel holds a connection back until its first bytes have come. */
    (void)setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &silence_s, sizeof silence_s);
    struct peer_port *port = NEW(struct peer_port);
    port->service = service;
    port->credentials = transport_credentials(transport);
    port->listener = listener;
    if (thread_start("peer-port", run_acceptor, port, &port->acceptor, err) < 0) {
        peer_port_stop(port);
        return err->code;
    }
    *out = port;
    return 0;
}

/* Returns once all have ended, or at the deadline. */
static void shut_down_served(struct peer_port *port, int how, int64_t deadline_ms)
{
    LOCK_SCOPE(&port->lock);

    for (size_t i = 0; i < port->served.count; i++)
        if (!port->served.items[i]->has_ended)
            (void)shutdown(port->served.items[i]->connection.socket, how);
    while (port->running > 0 && condition_wait_until(&port->ended, &port->lock, deadline_ms))
        continue;
}

void peer_port_stop(struct peer_port *port)
{
    if (!port)
        return;
    port->is_stopping = true;
    (void)shutdown(port->listener, SHUT_RDWR); /* which wakes the acceptor */
    thread_join(port->acceptor);
    close(port->listener);
    shut_down_served(port, SHUT_RD, clock_monotonic_ms() + STOP_GRACE_MS);
    shut_down_served(port, SHUT_RDWR, 0);
    for (size_t i = 0; i < port->served.count; i++)
        caller_free(port->served.items[i]);
    free(port->served.items);
    free(port);
}
