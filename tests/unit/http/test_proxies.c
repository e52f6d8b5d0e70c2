/* PROXY headers, and finding the client behind proxies. */
#include <string.h>

#include "server/http/forwarding.h"
#include "tarn/base/buffer.h"
#include "tests/unit/unit.h"

#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define V4_BLOCK "\xc0\0\2\1\12\0\0\1\1\1\1\xbb"
#define SIXTEEN_ONES "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1"
#define LONGEST_V6 "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"

static struct network network_named(const char *text)
{
    struct network network;

    assert_true(network_parse(slice_from(text), &network));
    return network;
}

static void a_header_is_read_once_it_is_whole(void **state)
{
    const struct {
        struct slice header;
        const char *source;
        bool tls;
    } cases[] = {
        {SLICE("PROXY TCP4 192.0.2.1 10.0.0.1 0 65535\r\n"), "192.0.2.1", false},
        {SLICE("PROXY TCP6 2001:DB8::1 ::1 1 2\r\n"), "2001:db8::1", false},
        {SLICE("PROXY TCP6 ::ffff:c000:201 ::ffff:10.0.0.1 1 2\r\n"), "192.0.2.1", false},
        {SLICE("PROXY UNKNOWN\r\n"), NULL, false},
        {SLICE("PROXY UNKNOWN " LONGEST_V6 " " LONGEST_V6 " 65535 65535\r\n"), NULL, false},
        {SLICE(V2 "\x21\x11\0\x0c" V4_BLOCK), "192.0.2.1", false},
        {SLICE(V2 "\x21\x11\0\x17" V4_BLOCK "\4\0\0\x20\0\5\1\0\0\0\0"), "192.0.2.1", true},
        {SLICE(V2 "\x21\x11\0\x14" V4_BLOCK "\x20\0\5\0\0\0\0\0"), "192.0.2.1", false},
        {SLICE(V2 "\x21\x21\0\x24" SIXTEEN_ONES SIXTEEN_ONES "\1\1\1\1"), "101:101:101:101:101:101:101:101",
         false},
        {SLICE(V2 "\x20\x11\0\x0c" V4_BLOCK), NULL, false},
        {SLICE(V2 "\x21\x12\0\x0c" V4_BLOCK), NULL, false},
        {SLICE(V2 "\x21\0\0\0"), NULL, false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(buffer) input = {0};
        struct proxy_header header;
        struct error err;

        for (size_t cut = 0; cut < cases[i].header.size; cut++)
            assert_int_equal(proxy_header_parse(slice_take(cases[i].header, cut), &header, &err), 0);
        buffer_add(&input, cases[i].header);
        buffer_add_string(&input, "GET / HTTP/1.1\r\n");
        assert_int_equal(proxy_header_parse(buffer_slice(&input), &header, &err), cases[i].header.size);
        assert_int_equal(header.has_source, cases[i].source != NULL);
        assert_int_equal(header.client_used_tls, cases[i].tls);
        if (cases[i].source)
            assert_string_equal(network_address_text(&header.source).text, cases[i].source);
    }
}

static void what_departs_from_the_protocol_is_refused(void **state)
{
    const struct slice cases[] = {
        SLICE("G"),
        SLICE("\x16\3\1"),
        SLICE("PROXY TCP4 192.0.2.01 10.0.0.1 1 2\r\n"),
        SLICE("PROXY TCP4 192.0.2.1/8 10.0.0.1 1 2\r\n"),
        SLICE("PROXY TCP4 192.0.2.1\0 10.0.0.1 1 2\r\n"),
        SLICE("PROXY TCP4 ::1 ::1 1 2\r\n"),
        SLICE("PROXY TCP6 192.0.2.1 10.0.0.1 1 2\r\n"),
        SLICE("PROXY TCP4  192.0.2.1 10.0.0.1 1 2\r\n"),
        SLICE("PROXY TCP4 192.0.2.1 10.0.0.1 01 2\r\n"),
        SLICE("PROXY TCP4 192.0.2.1 10.0.0.1 1 65536\r\n"),
        SLICE("PROXY TCP4 192.0.2.1 10.0.0.1 1\r\n"),
        SLICE("PROXY TCP4 192.0.2.1 10.0.0.1 1 2 \r\n"),
        SLICE("PROXY TCP4 192.0.2.1 10.0.0.1 1 2\nGET / HTTP/1.1\r\n"),
        SLICE("PROXY UDP4 192.0.2.1 10.0.0.1 1 2\r\n"),
        SLICE("PROXY UNKNOWN " LONGEST_V6 " " LONGEST_V6 " 65535 655350\r\n"),
        SLICE(V2 "\x31\x11\0\x0c" V4_BLOCK),
        SLICE(V2 "\x22\x11\0\x0c" V4_BLOCK),
        SLICE(V2 "\x21\x41\0\x0c" V4_BLOCK),
        SLICE(V2 "\x21\x13\0\x0c" V4_BLOCK),
        SLICE(V2 "\x21\x21\0\x0c" V4_BLOCK),
        SLICE(V2 "\x21\x11\x0f\xf1"),
        SLICE(V2 "\x21\x11\0\x0e" V4_BLOCK "\4\0"),
        SLICE(V2 "\x21\x11\0\x0f" V4_BLOCK "\4\0\1"),
        SLICE(V2 "\x21\x11\0\x13" V4_BLOCK "\3\0\4\0\0\0\0"),
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct proxy_header header;
        struct error err;

        if (proxy_header_parse(cases[i], &header, &err) != ERR_INVALID)
            fail_msg("case %zu", i);
    }
}

/* `headers` are "name=value", separated by '|'. `source` is the PROXY header's, "" if that has none, and NULL
 * if the protocol is off. Gives "ADDRESS SCHEME", with a '?' after what is in doubt. */
static const char *found(struct arena *arena, const char *peer, const char *source, const char *headers)
{
    struct network trusted[] = {network_named("10.0.0.0/24"), network_named("fd00::/64"),
                                network_named("::ffff:10.9.0.0/112")};
    struct http_proxies proxies = {.trusted = {trusted, COUNT_OF(trusted)}, .use_proxy_protocol = source};
    struct proxy_header header = {.has_source = source && source[0]};
    struct http_header items[4];
    struct http_request request = {.headers = items};
    struct network from = network_named(peer);
    struct slice rest = slice_from(headers), line;

    if (header.has_source)
        header.source = network_named(source);
    while (slice_next_piece(&rest, '|', &line)) {
        struct http_header *item = &items[request.header_count++];

        slice_cut(line, '=', &item->name, &item->value);
    }

    struct http_client client = forwarding_find_client(&proxies, &from, &header, &request);
    return arena_printf(arena, "%s%s %s", client.address.text, client.address_in_doubt ? "?" : "",
                        client.scheme_in_doubt ? "?" : (client.secure ? "https" : "http"));
}

#define FOR "x-forwarded-for="
#define PROTO "x-forwarded-proto="

static void only_trusted_hops_are_believed(void **state)
{
    static const char *const cases[][4] = {
        {"192.0.2.1", NULL, NULL, "192.0.2.1 http"},
        {"::ffff:192.0.2.1", NULL, NULL, "192.0.2.1 http"},
        {"192.0.2.1", NULL, FOR "10.1.1.1|" PROTO "https", "192.0.2.1? ?"},
        {"192.0.2.1", NULL, PROTO "https", "192.0.2.1? ?"},
        {"192.0.2.1", NULL, "forwarded=for=10.1.1.1", "192.0.2.1? ?"},
        {"192.0.2.1", NULL, "x-real-ip=10.1.1.1", "192.0.2.1? ?"},
        {"192.0.2.1", NULL, "via=1.1 squid", "192.0.2.1? ?"},

        {"10.0.0.1", NULL, NULL, "10.0.0.1? ?"},
        {"10.0.0.1", NULL, "x-real-ip=192.0.2.1", "10.0.0.1? ?"},
        {"10.0.0.1", NULL, FOR "192.0.2.1", "192.0.2.1 ?"},
        {"10.9.3.3", NULL, FOR "192.0.2.1|x-real-ip=10.1.1.1|" PROTO "HTTPS", "192.0.2.1 https"},
        {"::ffff:10.0.0.1", NULL, FOR "192.0.2.1:4711|" PROTO "http", "192.0.2.1 http"},
        {"fd00::1", NULL, FOR "[2001:db8::1]:4711, fd00::2|" FOR "::ffff:10.0.0.2", "2001:db8::1 ?"},
        {"10.0.0.1", NULL, FOR "10.0.0.7|" PROTO "https", "10.0.0.7? ?"},
        {"10.0.0.1", NULL, FOR "10.1.1.1|" FOR "192.0.2.1|" PROTO "https", "192.0.2.1? ?"},
        {"10.0.0.1", NULL, FOR "192.0.2.1, unknown, 10.0.0.2", "10.0.0.2? ?"},
        {"10.0.0.1", NULL, FOR "10.1.1.1,", "10.0.0.1? ?"},
        {"10.0.0.1", NULL, FOR "10.1.1.1/8", "10.0.0.1? ?"},
        {"10.0.0.1", NULL, FOR "192.0.2.1|" PROTO "https|" PROTO "http", "192.0.2.1 http"},
        {"10.0.0.1", NULL, FOR "192.0.2.1|" PROTO "http, https", "192.0.2.1 http"},
        {"10.0.0.1", NULL, FOR "192.0.2.1|" PROTO "gopher", "192.0.2.1 ?"},

        {"10.0.0.1", "192.0.2.1", NULL, "192.0.2.1 http"},
        {"10.0.0.1", "192.0.2.1", FOR "10.1.1.1|" PROTO "https", "192.0.2.1? ?"},
        {"10.0.0.1", "10.0.0.2", FOR "192.0.2.1|" PROTO "https", "192.0.2.1 https"},
        {"10.0.0.1", "10.0.0.2", NULL, "10.0.0.2? ?"},
        {"10.0.0.1", "", FOR "10.1.1.1", "10.0.0.1? ?"},
        {"192.0.2.1", "10.1.1.1", NULL, "192.0.2.1 http"},
    };
    SCOPED(arena) arena = {0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *got = found(&arena, cases[i][0], cases[i][1], cases[i][2]);

        if (strcmp(got, cases[i][3]) != 0)
            fail_msg("case %zu gives '%s'", i, got);
    }
}

static void the_hops_are_bounded(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) headers = {0};

    (void)state;
    buffer_add_string(&headers, FOR "192.0.2.1");
    for (size_t i = 1; i < FORWARDING_HOPS_MAX; i++)
        buffer_add_string(&headers, ",10.0.0.2");
    assert_string_equal(found(&arena, "10.0.0.1", NULL, buffer_string(&headers)), "192.0.2.1 ?");
    buffer_add_string(&headers, ",10.0.0.2");
    assert_string_equal(found(&arena, "10.0.0.1", NULL, buffer_string(&headers)), "10.0.0.1? ?");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_header_is_read_once_it_is_whole),
        cmocka_unit_test(what_departs_from_the_protocol_is_refused),
        cmocka_unit_test(only_trusted_hops_are_believed),
        cmocka_unit_test(the_hops_are_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
