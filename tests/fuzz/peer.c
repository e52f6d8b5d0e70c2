/* peer.c - connections, frames, and the heads of replies. node.c has the calls. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "metadata/paxos/message.h"
#include "metadata/store/row.h"
#include "server/drive/messages.h"
#include "server/rpc/frame.h"
#include "server/rpc/stream_service.h"
#include "tarn/base/bytes.h"
#include "tarn/base/level.h"
#include "tarn/gc_queue.h"
#include "tests/fuzz/fuzz.h"

/* ---- Connections ---- */

#define CONNECTION_INPUT_BYTES_MAX (64 * KIB) /* what a socket holds */

static struct credentials credentials_in_the_clear(void)
{
    struct credentials credentials = {
        .hello = {.level = FEATURE_LEVEL, .protection = PROTECTION_CLEAR, .node = 2}};

    hello_key_init(&credentials.key, SLICE("secret"));
    return credentials;
}

/* The input is all that the other end sends, to a caller and then to a callee. */
static void run_connection(struct slice input, struct arena *arena)
{
    const struct credentials credentials = credentials_in_the_clear();
    SCOPED(service) service = {0};
    struct error err;

    (void)arena;
    input = slice_take(input, CONNECTION_INPUT_BYTES_MAX);
    service_init(&service, &(struct peer_options){.self = 2});
    for (enum role role = CALLER; role <= CALLEE; role++) {
        int ends[2];

        CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
        CHECK(send(ends[1], input.data, input.size, 0) == (ssize_t)input.size &&
              shutdown(ends[1], SHUT_WR) == 0);
        SCOPED(connection) connection = {.socket = ends[0], .role = role, .credentials = &credentials};
        int progress = connection_shake(&connection, &err);
        CHECK(progress != 0);
        if (progress > 0)
            stream_serve(&service, &connection);
        close(ends[1]);
    }
}

static void seed_connection(struct arena *arena)
{
    const struct credentials credentials = credentials_in_the_clear();
    const struct slice any_mac = slice_of((const uint8_t[SHA256_BYTES]){0}, SHA256_BYTES);
    SCOPED(buffer) input = {0};
    SCOPED(buffer) front = {0};
    struct hellos hellos;

    (void)arena;
    hello_encode(&credentials.hello, &credentials.key, CALLER, &hellos);
    frame_encode(&(struct envelope){.from_node = 1, .to_node = 2}, SLICE("head"), SLICE("bulk"), &front);
    buffer_add(&input, slice_of(hellos.bytes[CALLER], HELLO_BYTES));
    buffer_add(&input, any_mac);
    store_be32(buffer_extend(&input, 4), (uint32_t)front.size);
    store_be32(buffer_extend(&input, 4), 4);
    buffer_add(&input, any_mac);
    buffer_add(&input, buffer_slice(&front));
    buffer_add_string(&input, "bulk");
    fuzz_seed(&input);
}

const struct target connection_target = {"connection", run_connection, .seed = seed_connection,
                                         .forgives_macs = true};

/* ---- Frames ---- */

/* The rooms are of just the size that was asked for, so the sanitizer sees any overrun. */
static int feed(struct frame_reader *reader, struct slice input, size_t piece_size, struct error *err)
{
    for (; input.size > 0; input = slice_skip(input, piece_size))
        for (struct slice piece = slice_take(input, piece_size); piece.size > 0;) {
            int code = frame_reader_feed(reader, &piece, err);

            if (code < 0)
                return code;
            if (code == FRAME_NEEDS_ROOM) {
                CHECK(!reader->head && reader->envelope.head_size <= PEER_HEAD_BYTES_MAX &&
                      reader->envelope.bulk_size <= PEER_BULK_BYTES_MAX);
                reader->head = malloc(reader->envelope.head_size);
                reader->bulk = malloc(reader->envelope.bulk_size);
            }
        }
    return frame_reader_finish(reader, err);
}

static int recode_frame(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    struct frame_reader reader = {0};
    const struct envelope *envelope = &reader.envelope;
    int code = feed(&reader, input, 1 + input.size % 61, err);

    (void)arena;
    if (code == 0) {
        struct slice bulk = slice_of(reader.bulk, envelope->bulk_size);

        frame_encode(envelope, slice_of(reader.head, envelope->head_size), bulk, out);
        buffer_add(out, bulk);
    }
    free(reader.head);
    free(reader.bulk);
    return code;
}

static void run_frame(struct slice input, struct arena *arena)
{
    fuzz_round_trip(recode_frame, input, arena);
}

static void seed_frame(struct arena *arena)
{
    const struct envelope envelopes[] = {
        {.from_node = 1, .to_node = 2, .revision = 4, .method = METHOD_READ, .timeout_ms = 5},
        {.is_reply = true, .caller_verifies_bulk = true, .code = ERR_STALE, .message = SLICE("stale")},
    };
    SCOPED(buffer) input = {0};

    (void)arena;
    for (size_t i = 0; i < COUNT_OF(envelopes); i++) {
        frame_encode(&envelopes[i], SLICE("head"), SLICE("bulk"), &input);
        buffer_add_string(&input, "bulk");
        fuzz_seed(&input);
    }
}

const struct target frame_target = {"frame", run_frame, .seed = seed_frame};

/* ---- Replies that must fit their call. The target of all schemas covers the rest. ---- */

static void run_message(struct slice input, struct arena *arena)
{
    enum shard_fate fates[2];
    bool pinned[2] = {0};
    struct error err;

    (void)arena;
    if (shard_delete_parse_reply(input, fates, COUNT_OF(fates), &err) == 0)
        CHECK(fates[0] <= SHARD_FOREIGN && fates[1] <= SHARD_FOREIGN);
    CHECK(pin_answers_parse(input, pinned, COUNT_OF(pinned), &err) <= 0);
}

static void seed_message(struct arena *arena)
{
    SCOPED(buffer) input = {0};

    (void)arena;
    shard_reply_fates((const enum shard_fate[]){SHARD_GONE, SHARD_FOREIGN}, 2, &input);
    fuzz_seed(&input);
}

const struct target message_target = {"message", run_message, .seed = seed_message};
