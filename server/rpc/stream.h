/* stream.h - the calling end of a connection: it dials, shakes hands, and carries one transfer after another.
 * For one thread at a time, and nothing here blocks. */
#ifndef TARN_RPC_STREAM_H
#define TARN_RPC_STREAM_H

#include <poll.h>

#include "server/rpc/connection.h"
#include "server/rpc/dialer.h"
#include "server/rpc/link.h"

enum stream_stage {
    STREAM_DIALS,
    STREAM_SHAKES,
    STREAM_IDLE,
    STREAM_SENDS,
    STREAM_RECEIVES,
};

struct stream {
    struct stream *next; /* the owner's */
    const struct credentials *credentials;
    enum stream_stage stage;
    struct dial dial;
    struct connection connection;
    int64_t since_ms; /* it has shaken hands, or been idle */
    uint64_t calls;   /* that it has carried to their end */
    struct transfer *transfer;
    bool may_have_run; /* the transfer went out on an earlier connection */
};

/* Both arguments outlive it. */
struct stream *stream_new(const struct credentials *credentials, struct location *location);
/* Frees those after it in its list too. NULL is allowed. */
void stream_free(struct stream *stream);
/* On a new or idle stream. Nothing is sent before stream_advance. */
void stream_begin(struct stream *stream, struct transfer *transfer);
/* 1 once the transfer is done, or, with none, once the stream is open; 0 if it must wait. After a failure it
 * can only be freed. */
int stream_advance(struct stream *stream, struct error *err) MUST_CHECK;
/* What to poll for, and for how long at most. */
struct pollfd stream_interest(const struct stream *stream);
int stream_patience_ms(const struct stream *stream);
/* Whether an idle stream should take another call. */
bool stream_is_usable(const struct stream *stream);

#endif
