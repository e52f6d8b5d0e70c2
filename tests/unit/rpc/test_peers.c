/* Two nodes in one process, over loopback. Node 1 calls itself and node 2. */
#include <arpa/inet.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server/rpc/frame.h"
#include "server/rpc/stream.h"
#include "tarn/base/bytes.h"
#include "tarn/base/clock.h"
#include "tarn/base/thread.h"
#include "tarn/peer.h"
#include "tests/unit/unit.h"

enum {
    ECHO = PEER_METHODS_RECORD,
    REFUSE,
    BLOCK,
    FROM_FILE,
    UNKNOWN
};

struct side {
    struct peers *peers;
    char address[32];
    _Atomic uint64_t revision;
};

static struct side sides[2];
static struct pool *pool;
static struct mutex blocker;
static atomic_int handled;

static int echo(void *context, const struct peer_request *request, struct peer_reply *reply,
                struct error *err)
{
    handled++;
    if (request->revision < ((struct side *)context)->revision)
        return error_set(err, ERR_STALE, "old");
    buffer_add(&reply->head, request->head);
    reply->bulk = request->bulk;
    reply->bulk_owner = chunk_ref(request->bulk_owner);
    return 0;
}

static int refuse(void *context, const struct peer_request *request, struct peer_reply *reply,
                  struct error *err)
{
    (void)context;
    (void)reply;
    return error_set(err, ERR_NO_SPACE, "no room for %.*s", SLICE_ARGS(request->head));
}

static int block(void *context, const struct peer_request *request, struct peer_reply *reply,
                 struct error *err)
{
    LOCK_SCOPE(&blocker);

    return echo(context, request, reply, err);
}

/* Sends the call's bulk back from a file, which is a byte short if the head says so. */
static int from_file(void *context, const struct peer_request *request, struct peer_reply *reply,
                     struct error *err)
{
    const off_t offset = 4099;
    size_t size = request->bulk.size - slice_is(request->head, "short");

    (void)context;
    if (!request->takes_file)
        return error_set(err, ERR_UNSUPPORTED, "no file");
    reply->bulk_file = (struct peer_file){memfd_create("bulk", 0), offset, request->bulk.size};
    if (pwrite(reply->bulk_file.descriptor, request->bulk.data, size, offset) != (ssize_t)size)
        abort();
    buffer_add(&reply->head, request->head);
    return 0;
}

static uint64_t revision_of(void *context)
{
    return ((struct side *)context)->revision;
}

static int catch_up(void *context, uint32_t node, uint64_t revision, int64_t deadline_ms, struct error *err)
{
    (void)node;
    (void)deadline_ms;
    (void)err;
    ((struct side *)context)->revision = revision;
    return 0;
}

static void pick_address(char *out, size_t size)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    assert_int_equal(bind(fd, (struct sockaddr *)&address, length), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
    close(fd);
    (void)snprintf(out, size, "127.0.0.1:%u", ntohs(address.sin_port));
}

static void start_side(struct side *side, uint32_t node, const char *secret)
{
    struct peer_options options = {.self = node,
                                   .secret = slice_from(secret),
                                   .revision = revision_of,
                                   .catch_up = catch_up,
                                   .context = side};
    struct error err;

    side->revision = 0;
    assert_int_equal(peers_new(&options, &side->peers, &err), 0);
    peers_handle(side->peers, ECHO, echo, side);
    peers_handle(side->peers, REFUSE, refuse, side);
    peers_handle(side->peers, BLOCK, block, side);
    peers_handle(side->peers, FROM_FILE, from_file, side);
    pick_address(side->address, sizeof side->address);
    assert_int_equal(peers_listen(side->peers, side->address, &err), 0);
}

static int set_up(void **state)
{
    (void)state;
    handled = 0;
    pool = pool_new(64 * MIB);
    start_side(&sides[0], 1, "the secret");
    start_side(&sides[1], 2, "the secret");
    peers_set_address(sides[0].peers, 2, sides[1].address);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    peers_free(sides[0].peers);
    peers_free(sides[1].peers);
    assert_int_equal(pool_bytes_used(pool), 0);
    pool_free(pool);
    return 0;
}

static struct peer_call call_to(uint32_t node, uint8_t method)
{
    return (struct peer_call){.node = node,
                              .method = method,
                              .deadline_ms = clock_monotonic_ms() + MINUTE_MS,
                              .head = SLICE("hello")};
}

/* Returns the call's code. */
static int try_echo(struct peer_call call, size_t size, bool with_room)
{
    struct fanout *fanout = fanout_new(sides[0].peers);
    struct chunk *chunk;
    struct error err;

    assert_int_equal(pool_take(pool, 2 * size, 0, &chunk, &err), 0);
    for (size_t i = 0; i < size; i++)
        chunk->data[i] = (uint8_t)(i * 31 + i / 977 + size);
    call.bulk = slice_of(chunk->data, size);
    call.bulk_owner = chunk;
    call.run_inline = size % 2;
    if (with_room) {
        call.reply_room = chunk->data + size;
        call.reply_room_size = size;
        call.reply_owner = chunk;
    }
    fanout_start(fanout, &call);
    const struct peer_result *result = fanout_wait(fanout, INT64_MAX);
    int code = result->error.code;
    if (code == 0) {
        assert_true(slice_equal(result->head, call.head));
        assert_true(slice_equal(result->bulk, call.bulk));
        assert_true(!with_room || result->bulk.data == call.reply_room);
    }
    assert_null(fanout_wait(fanout, INT64_MAX));
    fanout_free(fanout, STRAGGLERS_CANCEL);
    chunk_unref(chunk);
    return code;
}

static void bulk_of_any_size_goes_there_and_back(void **state)
{
    static const size_t sizes[] = {0, 1, 70001, 0, MIB, PEER_BULK_BYTES_MAX};

    (void)state;
    for (uint32_t node = 1; node <= 2; node++)
        for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++)
            assert_int_equal(try_echo(call_to(node, ECHO), sizes[i / 2], i % 2), 0);
}

static void bulk_leaves_from_a_file_only_whole_and_to_a_caller_that_verifies_it(void **state)
{
    struct peer_call call = call_to(2, FROM_FILE), cut = call;

    (void)state;
    cut.head = SLICE("short");
    assert_int_equal(try_echo(call, MIB + 1, true), 0);
    assert_int_equal(try_echo(call, PEER_BULK_BYTES_MAX, true), 0);
    assert_int_equal(try_echo(call, MIB, false), ERR_UNSUPPORTED);
    assert_int_equal(try_echo(cut, MIB, true), ERR_UNAVAILABLE);
    assert_int_equal(try_echo(call, 1, true), 0);
}

static void a_handlers_error_reaches_the_caller(void **state)
{
    struct error err;

    (void)state;
    for (uint32_t node = 1; node <= 2; node++) {
        struct peer_call call = call_to(node, REFUSE);

        assert_int_equal(peers_call(sides[0].peers, &call, NULL, &err), ERR_NO_SPACE);
        assert_string_equal(err.message, "no room for hello");
        call.method = UNKNOWN;
        assert_int_equal(peers_call(sides[0].peers, &call, NULL, &err), ERR_UNSUPPORTED);
    }
}

static void a_stuck_call_ends_at_its_deadline_and_holds_up_no_other(void **state)
{
    (void)state;
    for (uint32_t node = 1; node <= 2; node++) {
        struct fanout *fanout = fanout_new(sides[0].peers);
        struct peer_call stuck = call_to(node, BLOCK), hasty = stuck, quick = call_to(3 - node, ECHO);
        LOCK_SCOPE(&blocker);

        quick.tag = 1;
        hasty.deadline_ms = clock_monotonic_ms() + 30;
        fanout_start(fanout, &stuck);
        fanout_start(fanout, &quick);
        assert_int_equal(fanout_wait(fanout, INT64_MAX)->tag, 1);
        assert_null(fanout_wait(fanout, 0));
        fanout_start(fanout, &hasty);
        assert_int_equal(fanout_wait(fanout, INT64_MAX)->error.code, ERR_TIMEOUT);
        assert_int_equal(fanout_pending(fanout), 1);
        fanout_cancel(fanout, 0);
        assert_null(fanout_wait(fanout, INT64_MAX));
        fanout_free(fanout, STRAGGLERS_CANCEL);
    }
}

static void stragglers_run_with_nobody_waiting(void **state)
{
    int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS;
    struct chunk *chunk;
    struct error err;

    (void)state;
    assert_int_equal(pool_take(pool, 8 * MIB, 0, &chunk, &err), 0);
    for (uint32_t node = 1; node <= 2; node++) {
        struct fanout *fanout = fanout_new(sides[0].peers);
        struct peer_call call = call_to(node, ECHO);

        call.run_inline = true;
        call.bulk = slice_of(chunk->data, chunk->size);
        call.bulk_owner = chunk;
        fanout_start(fanout, &call);
        fanout_free(fanout, STRAGGLERS_FINISH);
    }
    chunk_unref(chunk);
    while (pool_bytes_used(pool) > 0 && clock_monotonic_ms() < deadline_ms)
        clock_sleep_us(1000);
    assert_int_equal(handled, 2);
}

static void whoever_is_behind_catches_up(void **state)
{
    struct peer_call call = call_to(2, ECHO);
    struct error err;

    (void)state;
    call.revision = 5;
    assert_int_equal(peers_call(sides[0].peers, &call, NULL, &err), 0);
    assert_int_equal(sides[1].revision, 5);
    call.revision = 4;
    assert_int_equal(peers_call(sides[0].peers, &call, NULL, &err), ERR_STALE);
    assert_int_equal(sides[0].revision, 5);
}

static void the_wrong_secret_or_node_runs_nothing(void **state)
{
    struct peer_call call = call_to(2, ECHO);
    struct side stranger;
    struct error err;

    (void)state;
    start_side(&stranger, 3, "another secret");
    peers_set_address(stranger.peers, 2, sides[1].address);
    assert_int_equal(peers_call(stranger.peers, &call, NULL, &err), ERR_UNAVAILABLE);
    assert_non_null(strstr(err.message, "another cluster secret"));
    peers_free(stranger.peers);

    call.node = 4;
    peers_set_address(sides[0].peers, 4, sides[1].address);
    assert_int_equal(peers_call(sides[0].peers, &call, NULL, &err), ERR_UNAVAILABLE);
    assert_int_equal(handled, 0);
}

static struct buffer echo_frame(const char *secret)
{
    struct envelope envelope = {.from_node = 1, .to_node = 2, .method = ECHO, .timeout_ms = MINUTE_MS};
    struct buffer frame = {0};
    struct hmac key;

    frame_key_init(&key, slice_from(secret), (uint8_t[16]){0});
    frame_encode(&key, &envelope, SLICE("hello"), SLICE(""), &frame);
    return frame;
}

/* Reads up to the end of an echo. False if the connection ends first. */
static bool await_echo(int fd)
{
    SCOPED(buffer) got = {0};
    size_t at;

    while (!slice_find(buffer_slice(&got), SLICE("hello"), &at))
        if (recv(fd, buffer_extend(&got, 1), 1, 0) != 1)
            return false;
    return true;
}

static int open_stream(const struct buffer *frame)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    SCOPED(buffer) request = {0};

    address.sin_port = htons((uint16_t)strtoul(strchr(sides[1].address, ':') + 1, NULL, 10));
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    buffer_printf(&request, "POST / HTTP/1.1\r\nHost: x\r\nUpgrade: %s\r\nContent-Length: %zu\r\n\r\n",
                  STREAM_PROTOCOL, frame->size);
    buffer_add(&request, buffer_slice(frame));
    assert_int_equal(send(fd, request.data, request.size, 0), request.size);
    assert_true(await_echo(fd));
    return fd;
}

/* A byte at a time, so that the length and the envelope arrive in pieces. */
static bool is_echoed(int fd, const struct buffer *frame, size_t claimed_size)
{
    SCOPED(buffer) bytes = {0};

    store_be32(buffer_extend(&bytes, STREAM_LENGTH_BYTES), (uint32_t)claimed_size);
    buffer_add(&bytes, buffer_slice(frame));
    for (size_t i = 0; i < bytes.size; i++)
        (void)send(fd, bytes.data + i, 1, MSG_NOSIGNAL);
    return await_echo(fd);
}

static void each_call_on_a_stream_must_be_authentic_and_whole(void **state)
{
    SCOPED(buffer) good = echo_frame("the secret");
    SCOPED(buffer) forged = echo_frame("another secret");
    const struct {
        const struct buffer *frame;
        size_t claimed_size;
    } bad_calls[] = {{&forged, forged.size}, {&good, 0}, {&good, 9}};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(bad_calls); i++) {
        int fd = open_stream(&good);

        assert_true(is_echoed(fd, &good, good.size));
        assert_false(is_echoed(fd, bad_calls[i].frame, bad_calls[i].claimed_size));
        assert_int_equal(handled, 2 * (i + 1));
        close(fd);
    }
}

static void a_stopping_node_closes_its_idle_streams(void **state)
{
    SCOPED(buffer) frame = echo_frame("the secret");
    int fd = open_stream(&frame);

    (void)state;
    peers_stop(sides[1].peers);
    assert_false(is_echoed(fd, &frame, frame.size));
    close(fd);
}

static void a_dead_node_is_suspect_until_it_answers(void **state)
{
    struct fanout *fanout = fanout_new(sides[0].peers);
    struct peer_call call = call_to(2, ECHO);
    struct error err;

    (void)state;
    peers_stop(sides[1].peers);
    fanout_start(fanout, &call);
    assert_true(fanout_wait(fanout, INT64_MAX)->refused);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    assert_false(peers_responsive(sides[0].peers, 2));

    peers_free(sides[1].peers);
    start_side(&sides[1], 2, "the secret");
    peers_set_address(sides[0].peers, 2, sides[1].address);
    assert_int_equal(peers_call(sides[0].peers, &call, NULL, &err), 0);
    assert_true(peers_responsive(sides[0].peers, 2));
}

static bool frame_is_accepted(const struct hmac *key, struct slice frame)
{
    struct frame_reader reader = {.key = key};
    uint8_t head[4], bulk[4];
    struct error err;

    reader.head = head;
    reader.bulk = bulk;
    for (size_t i = 0; i < frame.size; i++) {
        struct slice byte = slice_of(frame.data + i, 1);

        if (frame_reader_feed(&reader, &byte, &err) < 0)
            return false;
    }
    return frame_reader_finish(&reader, &err) == 0;
}

static void no_changed_or_cut_frame_is_accepted(void **state)
{
    SCOPED(buffer) frame = {0};
    struct hmac key;

    (void)state;
    frame_key_init(&key, SLICE("the secret"), (uint8_t[16]){1});
    frame_encode(&key, &(struct envelope){.from_node = 1, .to_node = 2}, SLICE("head"), SLICE("bulk"),
                 &frame);
    buffer_add(&frame, SLICE("bulk"));
    assert_true(frame_is_accepted(&key, buffer_slice(&frame)));
    for (size_t i = 0; i < frame.size; i++) {
        assert_false(frame_is_accepted(&key, slice_of(frame.data, i)));
        frame.data[i] ^= 1;
        assert_false(frame_is_accepted(&key, buffer_slice(&frame)));
        frame.data[i] ^= 1;
    }
}

#define WITH_TWO_NODES(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_TWO_NODES(bulk_of_any_size_goes_there_and_back),
        WITH_TWO_NODES(bulk_leaves_from_a_file_only_whole_and_to_a_caller_that_verifies_it),
        WITH_TWO_NODES(a_handlers_error_reaches_the_caller),
        WITH_TWO_NODES(a_stuck_call_ends_at_its_deadline_and_holds_up_no_other),
        WITH_TWO_NODES(stragglers_run_with_nobody_waiting),
        WITH_TWO_NODES(whoever_is_behind_catches_up),
        WITH_TWO_NODES(the_wrong_secret_or_node_runs_nothing),
        WITH_TWO_NODES(each_call_on_a_stream_must_be_authentic_and_whole),
        WITH_TWO_NODES(a_stopping_node_closes_its_idle_streams),
        WITH_TWO_NODES(a_dead_node_is_suspect_until_it_answers),
        cmocka_unit_test(no_changed_or_cut_frame_is_accepted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
