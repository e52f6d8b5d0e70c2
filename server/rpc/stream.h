/* stream.h - calls over a plain TCP connection that libcurl has opened, one after the other.
 *
 * The first call is a POST that asks for an upgrade. From its reply on, each frame travels behind its length
 * alone, so that neither end parses HTTP or copies bulk. This is the calling end, and nothing here blocks. */
#ifndef TARN_RPC_STREAM_H
#define TARN_RPC_STREAM_H

#include <poll.h>
#include <sys/types.h>

#include "server/rpc/link.h"

#define STREAM_PROTOCOL "tarn-frames"
#define STREAM_LENGTH_BYTES 4
#define STREAM_HEAD_BYTES_MAX 512
/* Holds a record with its inline bytes. Bulk has room of its own. */
#define STREAM_SCRATCH_BYTES (20 * KIB)

/* Set `socket`, which must not block, and zero the rest. */
struct stream {
    int socket;
    bool is_upgraded;
    struct transfer *transfer;
    uint8_t request[STREAM_HEAD_BYTES_MAX]; /* what goes before the frame */
    size_t request_size, sent;

    uint8_t reply[STREAM_HEAD_BYTES_MAX]; /* its HTTP head, then its length */
    size_t reply_size;
    bool is_answered; /* a byte of the reply has come */
    unsigned status;  /* of the HTTP head, once that is whole */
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
/* For both ends: one sendmsg of up to three pieces, less their first `sent` bytes. */
ssize_t stream_send_rest(int socket, const struct slice *pieces, size_t count, size_t sent, int flags);
/* Between calls: whether the other end has left it open. */
bool stream_is_open(const struct stream *stream);

#endif
