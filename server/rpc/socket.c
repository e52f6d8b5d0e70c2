#include "server/rpc/socket.h"

#include <errno.h>
#include <sys/socket.h>

static int judge_errno(struct error *err)
{
    if (errno == EAGAIN)
        return 0;
    error_set_errno(err, errno, "the connection broke");
    return err->code = ERR_UNAVAILABLE;
}

int socket_send(int socket, const struct slice *pieces, size_t count, size_t *sent, int flags,
                struct error *err)
{
    struct iovec runs[SOCKET_PIECES_MAX];
    struct msghdr message = {.msg_iov = runs};
    size_t skip = *sent;
    ssize_t step;

    for (size_t i = 0; i < MIN(count, SOCKET_PIECES_MAX); i++) {
        if (skip < pieces[i].size)
            runs[message.msg_iovlen++] =
                (struct iovec){(void *)(pieces[i].data + skip), pieces[i].size - skip};
        skip -= MIN(skip, pieces[i].size);
    }
    do
        step = sendmsg(socket, &message, flags | MSG_NOSIGNAL);
    while (step < 0 && errno == EINTR);
    if (step < 0)
        return judge_errno(err);
    *sent += (size_t)step;
    return 1;
}

int socket_receive(int socket, uint8_t *room, size_t size, size_t *count, int flags, struct error *err)
{
    ssize_t step;

    do
        step = recv(socket, room, size, flags);
    while (step < 0 && errno == EINTR);
    if (step < 0)
        return judge_errno(err);
    if (step == 0)
        return error_set(err, ERR_UNAVAILABLE, "it closed the connection");
    *count = (size_t)step;
    return 1;
}
