#include "server/rpc/dialer.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tarn/base/memory.h"

/* For all of a name's addresses together. */
#define CONNECT_TIMEOUT_MS (2 * SECOND_MS)
/* A dial uses what was found before, and has the name looked up again if that is older. */
#define LOOKUP_INTERVAL_MS SECOND_MS

/* ---- Finding ---- */

static int resolve(const struct location *location, int flags, struct endpoints *out)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV | flags, .ai_socktype = SOCK_STREAM}, *found;
    int failure = getaddrinfo(location->host, location->port, &hints, &found);

    if (failure != 0)
        return failure;
    for (const struct addrinfo *at = found; at && out->count < ENDPOINTS_MAX; at = at->ai_next)
        memcpy(&out->items[out->count++], at->ai_addr, MIN(at->ai_addrlen, sizeof out->items[0]));
    freeaddrinfo(found);
    return 0;
}

void location_init(struct location *location, const char *address)
{
    const char *colon = strrchr(address, ':');
    struct slice host = colon ? slice_of(address, (size_t)(colon - address)) : slice_from(address);

    if (slice_starts_with(host, SLICE("[")) && slice_ends_with(host, SLICE("]")))
        host = slice_of(host.data + 1, host.size - 2);
    location->host = memory_string(host);
    location->port = memory_string(slice_from(colon ? colon + 1 : "0"));
    location->is_numeric = resolve(location, AI_NUMERICHOST, &location->endpoints) == 0;
}

void location_release(struct location *location)
{
    thread_join(location->lookup);
    free(location->host);
    free(location->port);
}

/* While the name server is away, the addresses that it gave last stay in use. */
static void look_up(void *argument)
{
    struct location *location = argument;
    struct endpoints found = {0};
    int failure = resolve(location, 0, &found);

    LOCK_SCOPE(&location->lock);
    if (failure == 0)
        location->endpoints = found;
    location->failure = failure;
    location->looked_ms = clock_monotonic_ms();
    location->is_looking = false;
}

/* Leaves *out empty while the first look-up runs. */
static int locate(struct location *location, struct endpoints *out, struct error *err)
{
    LOCK_SCOPE(&location->lock);

    if (!location->is_numeric && !location->is_looking &&
        (!location->lookup || clock_monotonic_ms() - location->looked_ms >= LOOKUP_INTERVAL_MS)) {
        thread_join(location->lookup);
        location->lookup = NULL;
        location->is_looking = thread_start("peer-lookup", look_up, location, &location->lookup, err) == 0;
        if (!location->is_looking && location->endpoints.count == 0)
            return err->code;
    }
    *out = location->endpoints;
    if (out->count == 0 && !location->is_looking)
        return error_set(err, ERR_NOT_FOUND, "cannot resolve '%s': %s", location->host,
                         gai_strerror(location->failure));
    return 0;
}

/* ---- Connecting ---- */

/* Returns 0 or an errno. Connecting again tells how the first attempt stands. */
static int try_endpoint(struct dial *dial)
{
    const union endpoint *endpoint = &dial->endpoints.items[dial->tried];

    if (dial->socket < 0) {
        dial->socket = socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (dial->socket < 0 ||
            setsockopt(dial->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
            return errno;
        dial->give_up_ms = clock_monotonic_ms() + CONNECT_TIMEOUT_MS / (int64_t)dial->endpoints.count;
    }
    socklen_t size = endpoint->any.sa_family == AF_INET6 ? sizeof endpoint->v6 : sizeof endpoint->v4;
    if (connect(dial->socket, &endpoint->any, size) == 0 || errno == EISCONN)
        return 0;
    if (errno != EINPROGRESS && errno != EALREADY)
        return errno;
    return clock_monotonic_ms() < dial->give_up_ms ? EINPROGRESS : ETIMEDOUT;
}

int dial_advance(struct dial *dial, struct error *err)
{
    int cause = EINPROGRESS;

    if (dial->endpoints.count == 0 && locate(dial->location, &dial->endpoints, err) < 0)
        return err->code;
    for (; dial->tried < dial->endpoints.count; dial->tried++) {
        cause = try_endpoint(dial);
        if (cause == 0 || cause == EINPROGRESS)
            break;
        dial->refusals += cause == ECONNREFUSED;
        if (dial->socket >= 0)
            close(dial->socket);
        dial->socket = -1;
    }
    if (cause == 0 || cause == EINPROGRESS)
        return cause == 0;
    error_set_errno(err, cause, "cannot connect to %s port %s", dial->location->host, dial->location->port);
    return err->code = ERR_UNAVAILABLE;
}

bool dial_was_refused(const struct dial *dial)
{
    return dial->refusals > 0 && dial->refusals == dial->endpoints.count;
}
