#include "server/http/upgrade.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "tarn/base/clock.h"

#define BREAK_POLL_US 1000

static void join(struct upgrade *upgrade)
{
    struct upgrades *all = upgrade->all;
    LOCK_SCOPE(&all->lock);

    upgrade->next = all->first;
    upgrade->link = &all->first;
    if (upgrade->next)
        upgrade->next->link = &upgrade->next;
    all->first = upgrade;
    if (all->is_stopping)
        (void)shutdown(upgrade->socket, SHUT_RD);
}

static void leave(struct upgrade *upgrade, struct MHD_UpgradeResponseHandle *handle)
{
    LOCK_SCOPE(&upgrade->all->lock);

    *upgrade->link = upgrade->next;
    if (upgrade->next)
        upgrade->next->link = upgrade->link;
    MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

/* libmicrohttpd leaves Nagle's algorithm on, which would hold a message's tail for a delayed ACK. */
static bool prepare_socket(int socket, unsigned timeout_s)
{
    struct timeval timeout = {.tv_sec = timeout_s};

    return setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
           setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
           setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
           fcntl(socket, F_SETFL, 0) == 0;
}

/* Each connection has a thread, so this holds up no other. */
static void on_upgraded(void *context, struct MHD_Connection *connection, void *state, const char *early,
                        size_t early_size, MHD_socket socket, struct MHD_UpgradeResponseHandle *handle)
{
    struct upgrade *upgrade = context;

    (void)connection, (void)state, (void)early;
    upgrade->socket = socket;
    join(upgrade);
    if (early_size == 0 && prepare_socket(socket, upgrade->all->idle_timeout_s))
        upgrade->converse(upgrade->argument, socket);
    leave(upgrade, handle);
}

struct MHD_Response *upgrade_response(struct upgrade *upgrade)
{
    return MHD_create_response_for_upgrade(on_upgraded, upgrade);
}

/* Returns whether there were any. */
static bool shut_down(struct upgrades *upgrades, int how)
{
    LOCK_SCOPE(&upgrades->lock);

    upgrades->is_stopping = true;
    for (const struct upgrade *upgrade = upgrades->first; upgrade; upgrade = upgrade->next)
        (void)shutdown(upgrade->socket, how);
    return upgrades->first != NULL;
}

void upgrades_end_input(struct upgrades *upgrades)
{
    shut_down(upgrades, SHUT_RD);
}

void upgrades_break(struct upgrades *upgrades)
{
    while (shut_down(upgrades, SHUT_RDWR))
        clock_sleep_us(BREAK_POLL_US);
}
