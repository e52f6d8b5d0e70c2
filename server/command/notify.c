#include "server/command/notify.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tarn/base/buffer.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"

#define SEND_TIMEOUT_S 5

/* Returns 0 or an errno. A leading '@' names the abstract namespace. */
static int send_state(const char *path, const char *state)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = SEND_TIMEOUT_S};
    size_t size = strlen(path);

    if (size >= sizeof address.sun_path)
        return ENAMETOOLONG;
    memcpy(address.sun_path, path, size + 1);
    if (path[0] == '@')
        address.sun_path[0] = '\0';

    int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (sender < 0)
        return errno;
    setsockopt(sender, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    ssize_t sent = sendto(sender, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
                          (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size));
    int cause = sent < 0 ? errno : 0;
    close(sender);
    return cause;
}

static void notify(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    int cause = path && *path ? send_state(path, state) : 0;

    if (cause != 0)
        log_warning("cannot notify the service manager at NOTIFY_SOCKET=%s: %s", path, strerror(cause));
}

void notify_starting(void)
{
    notify("STATUS=Opening drives, and waiting for the cluster if there is one");
}

void notify_ready(void)
{
    notify("READY=1\nSTATUS=Serving");
}

void notify_reloading(void)
{
    SCOPED(buffer) state = {0};

    buffer_printf(&state, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_monotonic_us());
    notify(buffer_string(&state));
}

void notify_stopping(void)
{
    notify("STOPPING=1\nSTATUS=Finishing requests");
}
