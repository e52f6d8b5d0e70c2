/* Two nodes in one process, over loopback. Node 1 calls itself and node 2. All of it runs under TLS, and
 * again in the clear. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server/rpc/port.h"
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

static bool unencrypted;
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
    if (request->file_bytes_min == 0)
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

/* Returns a socket that is bound to it. */
static int pick_address(char *out, size_t size)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    assert_int_equal(bind(fd, (struct sockaddr *)&address, length), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
    (void)snprintf(out, size, "127.0.0.1:%u", ntohs(address.sin_port));
    return fd;
}

static void start_side(struct side *side, uint32_t node, const char *secret)
{
    struct peer_options options = {.self = node,
                                   .secret = slice_from(secret),
                                   .unencrypted = unencrypted,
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
    close(pick_address(side->address, sizeof side->address));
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

static void another_setting_is_named_and_runs_nothing(void **state)
{
    struct peer_call call = call_to(2, ECHO);
    struct side other;
    struct error err;

    (void)state;
    unencrypted = !unencrypted;
    start_side(&other, 3, "the secret");
    unencrypted = !unencrypted;
    peers_set_address(other.peers, 2, sides[1].address);
    assert_int_equal(peers_call(other.peers, &call, NULL, &err), ERR_UNAVAILABLE);
    assert_non_null(
        strstr(err.message, unencrypted ? "it has peer-encryption = off" : "it has peer-encryption = on"));
    peers_free(other.peers);
    assert_int_equal(handled, 0);
}

static void another_cluster_with_the_same_secret_is_refused(void **state)
{
    struct peer_options options = {.secret = SLICE("the secret"), .unencrypted = unencrypted};
    int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS;
    struct peer_probe probe;
    struct error err;

    (void)state;
    assert_int_equal(peer_probe(&options, sides[1].address, deadline_ms, &probe, &err), 0);
    options.cluster_id[15] = 1;
    assert_int_equal(peer_probe(&options, sides[1].address, deadline_ms, &probe, &err), ERR_NOT_FOUND);
    assert_string_equal(err.message, "it belongs to another cluster");
}

static void a_node_is_found_by_its_host_name(void **state)
{
    char address[64];

    (void)state;
    (void)snprintf(address, sizeof address, "localhost%s", strchr(sides[1].address, ':'));
    peers_set_address(sides[0].peers, 2, address);
    assert_int_equal(try_echo(call_to(2, ECHO), 10, false), 0);
}

/* ---- A relay in front of node 2, for one connection ---- */

struct relay {
    int listener, to_node;
    size_t flip_at[2]; /* a byte to change, on the way there and on the way back */
    struct buffer seen[2];
    struct thread *thread;
    atomic_bool is_stopping;
};

static int connect_to_node_2(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    address.sin_port = htons((uint16_t)strtoul(strchr(sides[1].address, ':') + 1, NULL, 10));
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

static bool pass_on(struct relay *relay, size_t way, int from, int to)
{
    struct buffer *seen = &relay->seen[way];
    uint8_t *room = buffer_reserve(seen, 64 * KIB);
    ssize_t count = recv(from, room, 64 * KIB, 0);

    if (count <= 0)
        return false;
    if (relay->flip_at[way] >= seen->size && relay->flip_at[way] < seen->size + (size_t)count)
        seen->data[relay->flip_at[way]] ^= 1;
    seen->size += (size_t)count;
    return send(to, room, (size_t)count, MSG_NOSIGNAL) == count;
}

static void run_relay(void *argument)
{
    struct relay *relay = argument;
    struct pollfd ends[2] = {{.fd = accept(relay->listener, NULL, NULL), .events = POLLIN},
                             {.fd = relay->to_node, .events = POLLIN}};
    bool is_open = true;

    close(relay->listener);
    while (is_open && !relay->is_stopping && poll(ends, 2, 5) >= 0)
        for (size_t way = 0; way < 2 && is_open; way++)
            is_open = !ends[way].revents || pass_on(relay, way, ends[way].fd, ends[1 - way].fd);
    close(ends[0].fd);
}

static void relay_start(struct relay *relay, size_t flip_there, size_t flip_back)
{
    char address[32];
    struct error err;

    *relay = (struct relay){.listener = pick_address(address, sizeof address),
                            .to_node = connect_to_node_2(),
                            .flip_at = {flip_there, flip_back}};
    assert_int_equal(listen(relay->listener, 1), 0);
    assert_int_equal(thread_start("relay", run_relay, relay, &relay->thread, &err), 0);
    peers_set_address(sides[0].peers, 2, address);
}

/* Its connection to node 2 stays open. */
static void relay_stop(struct relay *relay)
{
    relay->is_stopping = true;
    thread_join(relay->thread);
    relay->thread = NULL;
}

static void relay_release(struct relay *relay)
{
    relay_stop(relay);
    close(relay->to_node);
    buffer_release(&relay->seen[0]);
    buffer_release(&relay->seen[1]);
}

/* Returns once the node has closed the connection. */
static void send_and_drain(int fd, struct slice bytes)
{
    uint8_t room[KIB];

    assert_int_equal(send(fd, bytes.data, bytes.size, MSG_NOSIGNAL), bytes.size);
    shutdown(fd, SHUT_WR);
    while (recv(fd, room, sizeof room, 0) > 0)
        continue;
}

static void calls_share_a_connection_and_show_only_in_the_clear(void **state)
{
    SCOPED(relay) relay;
    size_t at;

    (void)state;
    relay_start(&relay, SIZE_MAX, SIZE_MAX);
    for (size_t size = 0; size < 10; size++)
        assert_int_equal(try_echo(call_to(2, ECHO), size, false), 0);
    relay_stop(&relay);
    for (size_t way = 0; way < 2; way++)
        assert_int_equal(slice_find(buffer_slice(&relay.seen[way]), SLICE("hello"), &at), unencrypted);
}

static void a_recorded_call_runs_nothing_on_its_own_connection_or_a_new_one(void **state)
{
    struct peer_call call = call_to(2, ECHO);
    SCOPED(relay) relay;
    struct error err;
    size_t at;

    (void)state;
    relay_start(&relay, SIZE_MAX, SIZE_MAX);
    assert_int_equal(peers_call(sides[0].peers, &call, NULL, &err), 0);
    relay_stop(&relay);
    struct slice all = buffer_slice(&relay.seen[0]);
    int fresh = connect_to_node_2();
    send_and_drain(fresh, all);
    close(fresh);

    /* The call is the last thing sent: its prefix and the envelope's size come before the envelope's format.
     */
    if (unencrypted)
        at = slice_find(all, SLICE("TPEE"), &at) ? at - 2 - 40 : 0;
    else
        for (size_t next = at = 94; next < all.size;
             next += 5 + (size_t)(all.data[at + 3] << 8 | all.data[at + 4]))
            at = next;
    assert_in_range(at, 94 + 32, all.size - 1);
    send_and_drain(relay.to_node, slice_skip(all, at));
    assert_int_equal(handled, 1);
}

/* Under TLS, only the last record's bytes: some of the handshake's are there to be ignored. */
static void no_changed_call_runs_and_no_changed_reply_is_taken(void **state)
{
    size_t sizes[2];

    (void)state;
    {
        SCOPED(relay) relay;

        relay_start(&relay, SIZE_MAX, SIZE_MAX);
        assert_int_equal(try_echo(call_to(2, ECHO), 4, false), 0);
        relay_stop(&relay);
        sizes[0] = relay.seen[0].size;
        sizes[1] = relay.seen[1].size;
    }
    for (size_t way = 0; way < 2; way++)
        for (size_t at = unencrypted ? 0 : sizes[way] - 40; at < sizes[way]; at++) {
            struct peer_call call = call_to(2, ECHO);
            SCOPED(relay) relay;

            call.deadline_ms = clock_monotonic_ms() + 200; /* a larger size makes the other end wait */
            relay_start(&relay, way == 0 ? at : SIZE_MAX, way == 1 ? at : SIZE_MAX);
            handled = 0;
            int code = try_echo(call, 4, false);
            relay_stop(&relay);
            /* A call's size varies by a byte or two with the time that it has left. */
            bool was_changed = relay.seen[way].size > at;
            assert_false(was_changed && (code == 0 || (way == 0 && handled > 0)));
        }
}

static void a_stopping_node_closes_its_idle_connections(void **state)
{
    SCOPED(relay) relay;
    uint8_t byte;

    (void)state;
    relay_start(&relay, SIZE_MAX, SIZE_MAX);
    assert_int_equal(try_echo(call_to(2, ECHO), 0, false), 0);
    relay_stop(&relay);
    peers_stop(sides[1].peers);
    assert_int_equal(recv(relay.to_node, &byte, 1, 0), 0);
}

/* As when the caller's thread waits for a slow client. */
static void a_call_outlasts_a_handshake_that_the_port_gave_up(void **state)
{
    struct fanout *fanout = fanout_new(sides[0].peers);
    struct peer_call call = call_to(2, ECHO);

    (void)state;
    fanout_start(fanout, &call);
    assert_null(fanout_wait(fanout, 0));
    clock_sleep_us((PORT_HANDSHAKE_MS_MAX + 500) * 1000);
    assert_int_equal(fanout_wait(fanout, INT64_MAX)->error.code, 0);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    assert_int_equal(handled, 1);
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
        WITH_TWO_NODES(another_setting_is_named_and_runs_nothing),
        WITH_TWO_NODES(another_cluster_with_the_same_secret_is_refused),
        WITH_TWO_NODES(a_node_is_found_by_its_host_name),
        WITH_TWO_NODES(calls_share_a_connection_and_show_only_in_the_clear),
        WITH_TWO_NODES(a_recorded_call_runs_nothing_on_its_own_connection_or_a_new_one),
        WITH_TWO_NODES(no_changed_call_runs_and_no_changed_reply_is_taken),
        WITH_TWO_NODES(a_stopping_node_closes_its_idle_connections),
        WITH_TWO_NODES(a_dead_node_is_suspect_until_it_answers),
    };
    const struct CMUnitTest slow[] = {WITH_TWO_NODES(a_call_outlasts_a_handshake_that_the_port_gave_up)};
    int failed = cmocka_run_group_tests_name("under TLS", tests, NULL, NULL) +
                 cmocka_run_group_tests(slow, NULL, NULL);

    unencrypted = true;
    return failed + cmocka_run_group_tests_name("in the clear", tests, NULL, NULL);
}
