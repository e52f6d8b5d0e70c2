/* probe.c - shakes hands with a peer port, and makes no call. */
#include "server/rpc/transport.h"
#include "tarn/base/clock.h"

static int open_stream(struct stream *stream, int64_t deadline_ms, struct error *err)
{
    int progress;

    while ((progress = stream_advance(stream, err)) == 0) {
        struct pollfd interest = stream_interest(stream);
        int64_t left_ms = deadline_ms - clock_monotonic_ms();

        if (left_ms <= 0)
            return error_set(err, ERR_TIMEOUT, "no answer in time");
        (void)poll(&interest, 1, (int)MIN(left_ms, stream_patience_ms(stream)));
    }
    return MIN(progress, 0);
}

int peer_probe(const struct peer_options *options, const char *address, int64_t deadline_ms,
               struct peer_probe *out, struct error *err)
{
    struct transport *transport;

    *out = (struct peer_probe){0};
    if (transport_new(options, &transport, err) < 0)
        return err->code;
    struct stream *stream = transport_take_stream(transport, address);
    int code = open_stream(stream, deadline_ms, err);
    out->connected = stream->stage != STREAM_DIALS;
    out->refused = dial_was_refused(&stream->dial);
    out->wall_ms = stream->connection.theirs.wall_ms;
    stream_free(stream);
    transport_free(transport);
    return code;
}
