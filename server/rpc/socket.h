/* socket.h - sending and receiving, with one way of saying what came of it. Each returns 1 after progress, 0
 * if the socket would block or its timeout has passed, and ERR_UNAVAILABLE if the connection is gone. */
#ifndef TARN_RPC_SOCKET_H
#define TARN_RPC_SOCKET_H

#include "tarn/base/error.h"
#include "tarn/base/slice.h"

#define SOCKET_PIECES_MAX 3

/* One sendmsg of the pieces, less their first *sent bytes. Adds to *sent. */
int socket_send(int socket, const struct slice *pieces, size_t count, size_t *sent, int flags,
                struct error *err) MUST_CHECK;
int socket_receive(int socket, uint8_t *room, size_t size, size_t *count, int flags,
                   struct error *err) MUST_CHECK;

#endif
