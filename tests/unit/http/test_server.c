/* A real server on a loopback port, spoken to through plain sockets. */
#include <arpa/inet.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tarn/base/buffer.h"
#include "tarn/base/thread.h"
#include "tarn/http.h"
#include "tests/unit/unit.h"

static struct http_server *server;
static atomic_int begun, ended, released;

struct progress {
    size_t received;
    int pieces_left;
    bool breaks;
};

static int next_piece(void *argument, struct slice *piece)
{
    struct progress *progress = argument;

    if (progress->pieces_left-- == 0)
        return progress->breaks ? ERR_IO : 0;
    *piece = SLICE("piece");
    return 1;
}

static void on_begin(void *context, struct http_request *request)
{
    (void)context;
    begun++;
    request->state = ARENA_NEW(&request->arena, struct progress);
    if (slice_is(request->target, "/refuse"))
        http_reply_text(request, 403, "text/plain", SLICE("refused."));
}

static void on_body(void *context, struct http_request *request, struct slice bytes)
{
    struct progress *progress = request->state;

    (void)context;
    progress->received += bytes.size;
    if (memchr(bytes.data, '!', bytes.size))
        http_reply_text(request, 400, "text/plain", SLICE("bad byte."));
}

static void on_end(void *context, struct http_request *request)
{
    struct progress *progress = request->state;

    (void)context;
    ended++;
    progress->breaks = slice_is(request->target, "/broken");
    progress->pieces_left = progress->breaks ? 2 : 3;
    if (slice_is(request->target, "/sized") || progress->breaks) {
        http_reply_stream(request, 200, 15, next_piece, progress);
    } else if (slice_is(request->target, "/unsized")) {
        http_reply_stream(request, 200, HTTP_SIZE_UNKNOWN, next_piece, progress);
    } else if (slice_is(request->target, "/unchanged")) {
        http_reply_stream(request, 304, 15, NULL, NULL);
    } else {
        http_reply_header(request, "X-Empty", SLICE(""));
        http_reply_header(request, "X-Lines", SLICE("a\r\nb: c"));
        http_reply_text(
            request, 200, "text/plain",
            slice_from(arena_printf(&request->arena, "%.*s [%.*s] %zu.", SLICE_ARGS(request->target),
                                    SLICE_ARGS(http_header(request, "x-note")), progress->received)));
    }
}

static void on_release(void *context, struct http_request *request)
{
    (void)context;
    (void)request;
    released++;
}

static int start_at(const char *address, struct http_server **out, struct error *err)
{
    struct http_options options = {.address = address,
                                   .handler = {on_begin, on_body, on_end, on_release, NULL}};

    return http_server_start(&options, out, err);
}

static int set_up(void **state)
{
    struct error err;

    (void)state;
    begun = ended = released = 0;
    return start_at("127.0.0.1:0", &server, &err);
}

static int tear_down(void **state)
{
    (void)state;
    http_server_stop(server, 0);
    return begun == released ? 0 : -1;
}

static int dial(void)
{
    struct sockaddr_in to = {AF_INET, htons(http_server_port(server)), {htonl(INADDR_LOOPBACK)}, {0}};
    struct timeval patience = {.tv_sec = 30};
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience), 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&to, sizeof to), 0);
    return fd;
}

static void say(int fd, const char *text)
{
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

/* Reads up to and including `end`; with NULL, until the server closes. The text lasts until the next call. */
static const char *hear(int fd, const char *end)
{
    static char text[4096];
    size_t size = 0;

    text[0] = '\0';
    while (!end || !strstr(text, end)) {
        ssize_t count = recv(fd, text + size, 1, 0);
        assert_in_range(count, end ? 1 : 0, 1);
        if (count == 0)
            break;
        text[++size] = '\0';
        assert_true(size < sizeof text - 1);
    }
    return text;
}

#define assert_contains(text, part) assert_non_null(strstr((text), (part)))

static void target_is_raw_and_headers_are_safe(void **state)
{
    int fd = dial();

    (void)state;
    say(fd, "GET /a%2Fb%00+/../?x=a+b%20 HTTP/1.1\r\nHost: h\r\nX-NOTE:  note  \r\n\r\n");
    const char *reply = hear(fd, " 0.");
    assert_contains(reply, "/a%2Fb%00+/../?x=a+b%20 [note] 0.");
    assert_contains(reply, "X-Lines: a  b: c\r\n");
    assert_contains(reply, "X-Empty:");
    close(fd);
}

static void early_reply_keeps_the_connection(void **state)
{
    int fd = dial();

    (void)state;
    say(fd, "GET /refuse HTTP/1.1\r\nHost: h\r\n\r\n");
    hear(fd, "refused.");
    say(fd, "PUT /refuse HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\n\r\nabc");
    hear(fd, "refused.");
    say(fd, "PUT /a HTTP/1.1\r\nHost: h\r\nContent-Length: 0\r\nExpect: 100-continue\r\n\r\n");
    hear(fd, "/a [] 0.");
    say(fd, "PUT /b HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n");
    hear(fd, "/b [] 3.");
    assert_int_equal(ended, 2);
    close(fd);
}

static void refusal_comes_in_place_of_continue(void **state)
{
    int fd = dial();

    (void)state;
    say(fd, "PUT /refuse HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\nExpect: 100-continue\r\n\r\n");
    assert_memory_equal(hear(fd, NULL), "HTTP/1.1 403", 12);
    close(fd);
}

/* Some clients read nothing until they have sent everything. */
static void refusal_reaches_a_client_that_is_still_sending(void **state)
{
    static char megabyte[MIB + 1];
    const char *const heads[] = {"PUT /refuse HTTP/1.1\r\nHost: h\r\nContent-Length: 16777217\r\n\r\n.",
                                 "PUT /a HTTP/1.1\r\nHost: h\r\nContent-Length: 16777217\r\n\r\n!"};
    const char *const replies[] = {"\r\n\r\nrefused.", "\r\n\r\nbad byte."};

    (void)state;
    memset(megabyte, 'x', MIB);
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        int fd = dial();
        say(fd, heads[i]);
        for (int sent = 0; sent < 16; sent++)
            say(fd, megabyte);
        assert_contains(hear(fd, NULL), replies[i]);
        close(fd);
    }
    assert_int_equal(ended, 0);
}

static void doubtful_framing_is_refused(void **state)
{
    const char *const cases[][2] = {
        {"Transfer-Encoding: gzip\r\n\r\n", "HTTP/1.1 501"},
        {"Transfer-Encoding: chunked \r\n\r\n", "HTTP/1.1 501"},
        {"Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n", "HTTP/1.1 400"},
        {"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", "HTTP/1.1 400"},
        {"Content-Length: -1\r\n\r\n", "HTTP/1.1 400"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int fd = dial();
        say(fd, "PUT /a HTTP/1.1\r\nHost: h\r\n");
        say(fd, cases[i][0]);
        assert_contains(hear(fd, "\r\n"), cases[i][1]);
        close(fd);
    }
    assert_int_equal(begun, 0);
}

static void cut_body_never_ends(void **state)
{
    int fd = dial();

    (void)state;
    say(fd, "PUT /a HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n");
    hear(fd, "100 Continue\r\n\r\n");
    say(fd, "abc");
    shutdown(fd, SHUT_WR);
    hear(fd, NULL);
    assert_int_equal(ended, 0);
    close(fd);
}

static void streams(void **state)
{
    int fd = dial();

    (void)state;
    say(fd, "HEAD /sized HTTP/1.1\r\nHost: h\r\n\r\n");
    assert_contains(hear(fd, "\r\n\r\n"), "Content-Length: 15\r\n");
    say(fd, "GET /unchanged HTTP/1.1\r\nHost: h\r\n\r\n");
    assert_memory_equal(hear(fd, "\r\n\r\n"), "HTTP/1.1 304", 12);
    say(fd, "GET /sized HTTP/1.1\r\nHost: h\r\n\r\n");
    assert_memory_equal(hear(fd, "\r\n\r\npiecepiecepiece"), "HTTP/1.1 200", 12);
    say(fd, "GET /unsized HTTP/1.1\r\nHost: h\r\n\r\n");
    hear(fd, "5\r\npiece\r\n5\r\npiece\r\n5\r\npiece\r\n0\r\n\r\n");
    say(fd, "GET /broken HTTP/1.1\r\nHost: h\r\n\r\n");
    assert_string_equal(strstr(hear(fd, NULL), "\r\n\r\n"), "\r\n\r\npiecepiece");
    close(fd);
}

static void stop_patiently(void *stopped)
{
    http_server_stop(stopped, 30000);
}

static void stop_lets_a_running_request_finish(void **state)
{
    int fd = dial();
    struct thread *stopper = NULL;
    struct error err;

    (void)state;
    say(fd, "PUT /a HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\nExpect: 100-continue\r\n\r\n");
    hear(fd, "100 Continue\r\n\r\n");
    assert_int_equal(thread_start("stopper", stop_patiently, server, &stopper, &err), 0);
    server = NULL;
    usleep(50000);
    say(fd, "abc");
    assert_contains(hear(fd, NULL), "/a [] 3.");
    thread_join(stopper);
    close(fd);
}

static void listening_errors_name_the_cause(void **state)
{
    struct http_server *other = NULL;
    struct error err;
    char taken[32];

    (void)state;
    assert_true(snprintf(taken, sizeof taken, "127.0.0.1:%u", http_server_port(server)) > 0);
    assert_true(start_at(taken, &other, &err) < 0);
    assert_contains(err.message, "already in use");
    assert_true(start_at("127.0.0.1", &other, &err) < 0);
    assert_contains(err.message, "HOST:PORT");
    assert_true(start_at("::1:9000", &other, &err) < 0);
    assert_contains(err.message, "brackets");
}

#define SERVER_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVER_TEST(target_is_raw_and_headers_are_safe),
        SERVER_TEST(early_reply_keeps_the_connection),
        SERVER_TEST(refusal_comes_in_place_of_continue),
        SERVER_TEST(refusal_reaches_a_client_that_is_still_sending),
        SERVER_TEST(doubtful_framing_is_refused),
        SERVER_TEST(cut_body_never_ends),
        SERVER_TEST(streams),
        SERVER_TEST(stop_lets_a_running_request_finish),
        SERVER_TEST(listening_errors_name_the_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
