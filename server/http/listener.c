#include "server/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tarn/base/memory.h"
#include "tarn/base/text.h"

static int resolve(const char *address, struct addrinfo **out, struct error *err)
{
    const char *colon = strrchr(address, ':');
    uint64_t port;

    if (!colon || !text_parse_u64(slice_from(colon + 1), &port) || port > UINT16_MAX)
        return error_set(err, ERR_INVALID, "write it as HOST:PORT, with a port up to 65535");

    struct slice host = slice_of(address, (size_t)(colon - address));
    if (slice_starts_with(host, SLICE("[")) && slice_ends_with(host, SLICE("]")))
        host = slice_of(host.data + 1, host.size - 2);
    else if (memchr(host.data, ':', host.size))
        return error_set(err, ERR_INVALID, "put an IPv6 address in brackets, as in [::1]:9000");

    SCOPED(arena) arena = {0};
    struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(host.size ? arena_string(&arena, host) : NULL, colon + 1, &hints, out);
    if (status != 0)
        return error_set(err, ERR_INVALID, "cannot resolve the host: %s", gai_strerror(status));
    return 0;
}

/* Returns the descriptor, or a negated errno. */
static int listen_at(const struct addrinfo *at)
{
    const int on = 1;
    const int off = 0;
    int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return -errno;
    /* Accepted sockets inherit TCP_NODELAY. */
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        (at->ai_family == AF_INET6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) < 0) ||
        bind(fd, at->ai_addr, at->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0) {
        int cause = errno;
        close(fd);
        return -cause;
    }
    return fd;
}

static int explain(int errnum, struct error *err)
{
    switch (errnum) {
    case EADDRINUSE:
        return error_set(
            err, ERR_EXISTS,
            "the address is already in use; stop the program that has it, or choose another port");
    case EACCES:
        return error_set(err, ERR_DENIED, "permission denied; a port below 1024 needs CAP_NET_BIND_SERVICE");
    case EADDRNOTAVAIL:
        return error_set(err, ERR_INVALID, "this machine has no such address; 0.0.0.0 means all that it has");
    default:
        return error_set_errno(err, errnum, "socket");
    }
}

static uint16_t bound_port(int fd)
{
    union {
        struct sockaddr_in6 v6;
        struct sockaddr_in v4;
        struct sockaddr any;
    } bound = {0};
    socklen_t size = sizeof bound;

    if (getsockname(fd, &bound.any, &size) < 0)
        return 0;
    return ntohs(bound.any.sa_family == AF_INET6 ? bound.v6.sin6_port : bound.v4.sin_port);
}

int listener_open(const char *address, uint16_t *port, struct error *err)
{
    struct addrinfo *found = NULL;

    if (resolve(address, &found, err) < 0)
        return error_wrap(err, "cannot listen on '%s'", address);

    /* A taken port ends the search: another address of the name would hide that two servers are running. */
    int fd = -EADDRNOTAVAIL;
    for (const struct addrinfo *at = found; at && fd < 0 && fd != -EADDRINUSE; at = at->ai_next)
        fd = listen_at(at);
    freeaddrinfo(found);
    if (fd < 0) {
        explain(-fd, err);
        return error_wrap(err, "cannot listen on '%s'", address);
    }
    *port = bound_port(fd);
    return fd;
}
