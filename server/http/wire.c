/* wire.c - the two things done to a connection behind libmicrohttpd's back, both just before it is closed. */
#include <errno.h>
#include <gnutls/gnutls.h>
#include <poll.h>
#include <sys/socket.h>

#include "server/http/exchange.h"
#include "tarn/base/clock.h"

#define SILENCE_MS_MAX 2000
#define LINGER_MS_MAX (30 * SECOND_MS)

int wire_socket(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static bool await(int fd, short event, int64_t deadline_ms)
{
    struct pollfd watch = {.fd = fd, .events = event};

    return clock_monotonic_ms() < deadline_ms && poll(&watch, 1, SILENCE_MS_MAX) > 0;
}

/* Returns the number of bytes taken, which may be 0, or a negative number once the connection is broken. */
static ssize_t send_some(struct MHD_Connection *connection, bool secure, struct slice bytes)
{
    if (secure) {
        gnutls_session_t session =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
        ssize_t sent = gnutls_record_send(session, bytes.data, bytes.size);
        return sent == GNUTLS_E_AGAIN || sent == GNUTLS_E_INTERRUPTED ? 0 : sent;
    }
    ssize_t sent = send(wire_socket(connection), bytes.data, bytes.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    return sent < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : sent;
}

void wire_send(struct MHD_Connection *connection, bool secure, struct slice bytes)
{
    int64_t deadline_ms = clock_monotonic_ms() + LINGER_MS_MAX;

    while (bytes.size > 0 && await(wire_socket(connection), POLLOUT, deadline_ms)) {
        ssize_t sent = send_some(connection, secure, bytes);
        if (sent < 0)
            return;
        bytes = slice_skip(bytes, (size_t)sent);
    }
}

void wire_linger(struct MHD_Connection *connection)
{
    int fd = wire_socket(connection);
    int64_t deadline_ms = clock_monotonic_ms() + LINGER_MS_MAX;
    char dropped[32 * KIB];

    shutdown(fd, SHUT_WR);
    while (await(fd, POLLIN, deadline_ms) && recv(fd, dropped, sizeof dropped, MSG_DONTWAIT) > 0)
        continue;
}
