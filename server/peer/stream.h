/* stream.h - calls over a plain TCP connection that libcurl has opened, one after the other.
 *
 * Both ends are ours, so a call needs only a fixed POST and a reply with a length. Sending that directly
 * takes a third of the CPU time that libcurl does, and moves bulk without copying it. Nothing here blocks. */
#ifndef TARN_PEER_STREAM_H
#define TARN_PEER_STREAM_H

#include <poll.h>

#include "server/peer/link.h"

#define STREAM_HEAD_BYTES_MAX 512

/* Set `socket`, which must not block, and zero the rest. */
struct stream {
    int socket;
    struct transfer *transfer;
    char request[STREAM_HEAD_BYTES_MAX];
    size_t request_size, sent;

    uint8_t reply[STREAM_HEAD_BYTES_MAX]; /* its HTTP head */
    size_t reply_size;
    unsigned status; /* 0 until that is whole */
    uint64_t body_left;
    bool is_last; /* the connection cannot take another call */
};

enum stream_state {
    STREAM_GOING,
    STREAM_DONE,
    STREAM_FAILED, /* with the transfer's error set */
};

void stream_begin(struct stream *stream, const char *address, struct transfer *transfer);
/* What to poll for. */
struct pollfd stream_interest(const struct stream *stream);
enum stream_state stream_send(struct stream *stream);
enum stream_state stream_receive(struct stream *stream);
/* Between calls: whether the other end has left it open. */
bool stream_is_open(const struct stream *stream);

#endif
