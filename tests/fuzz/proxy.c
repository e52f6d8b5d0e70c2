/* proxy.c - PROXY headers, and the headers of a forwarded request. */
#include <string.h>

#include "server/http/forwarding.h"
#include "tests/fuzz/fuzz.h"

/* ---- Where the input is cut, and what follows the header, make no difference ---- */

static void run_proxy(struct slice input, struct arena *arena)
{
    struct proxy_header header, again;
    struct error err;
    int size = proxy_header_parse(input, &header, &err);

    CHECK(size != 0 || input.size < PROXY_HEADER_BYTES_MAX);
    if (size <= 0)
        return;
    CHECK((size_t)size <= MIN(input.size, PROXY_HEADER_BYTES_MAX));
    for (size_t cut = 0; cut < (size_t)size; cut++)
        CHECK(proxy_header_parse(slice_take(input, cut), &again, &err) == 0);
    CHECK(proxy_header_parse(arena_copy(arena, slice_take(input, (size_t)size)), &again, &err) == size);
    CHECK(memcmp(&header, &again, sizeof header) == 0);
}

static void seed_binary_headers(struct arena *arena)
{
    const struct slice rests[] = {
        SLICE("\x20\0\0\0"),
        SLICE("\x21\x11\0\x1b"
              "abcdefghPPpp\x20\0\5\1\0\0\0\0\3\0\4\0\0\0\0GET"),
        SLICE("\x21\x21\0\x24\0\0\0\0\0\0\0\0\0\0\xff\xff"
              "abcd0123456789abcdefPPpp"),
    };
    SCOPED(buffer) input = {0};

    (void)arena;
    for (size_t i = 0; i < COUNT_OF(rests); i++) {
        buffer_add(&input, SLICE("\r\n\r\n\0\r\nQUIT\n"));
        buffer_add(&input, rests[i]);
        fuzz_seed(&input);
    }
}

const struct target proxy_target = {
    "proxy",
    run_proxy,
    .samples =
        (const char *const[]){"PROXY TCP4 192.0.2.1 10.0.0.1 4711 443\r\nGET",
                              "PROXY TCP6 ::ffff:1.2.3.4 fd00::1 0 65535\r\n", "PROXY UNKNOWN\r\n", NULL},
    .seed = seed_binary_headers,
};

/* ---- No header lets a client choose its address ---- */

static struct network network_named(const char *text)
{
    struct network network;

    CHECK(network_parse(slice_from(text), &network));
    return network;
}

static bool is_stranger(struct http_client client)
{
    return strcmp(client.address.text, "192.0.2.1") == 0;
}

static void run_forwarding(struct slice input, struct arena *arena)
{
    struct network trusted = network_named("10.0.0.0/9"), proxy = network_named("10.0.0.1");
    struct proxy_header header = {.has_source = true, .source = network_named("192.0.2.1")};
    struct http_proxies proxies = {.trusted = {&trusted, 1, 1}};
    struct http_request request = {0};

    fuzz_take_request(&input, arena, &request);

    struct http_client client = forwarding_find_client(&proxies, &header.source, &header, &request);
    CHECK(is_stranger(client) && !client.secure);
    CHECK(client.address_in_doubt || !http_header(&request, "x-forwarded-for").data);

    client = forwarding_find_client(&proxies, &proxy, &header, &request);
    struct network named = network_named(client.address.text);
    CHECK(strcmp(network_address_text(&named).text, client.address.text) == 0);

    proxies.use_proxy_protocol = true;
    client = forwarding_find_client(&proxies, &proxy, &header, &request);
    CHECK(is_stranger(client) && !client.secure);

    /* As a proxy that speaks HTTP passes it on. */
    struct http_header *headers = ARENA_ARRAY(arena, struct http_header, request.header_count + 2);
    for (size_t i = 0; i < request.header_count; i++)
        headers[i] = request.headers[i];
    headers[request.header_count++] = (struct http_header){SLICE("x-forwarded-for"), SLICE("192.0.2.1")};
    headers[request.header_count++] = (struct http_header){SLICE("x-forwarded-proto"), SLICE("http")};
    request.headers = headers;
    proxies.use_proxy_protocol = false;
    client = forwarding_find_client(&proxies, &proxy, &header, &request);
    CHECK((is_stranger(client) || client.address_in_doubt) && !client.secure);
}

const struct target forwarding_target = {
    "forwarding",
    run_forwarding,
    .samples = (const char *const[]){"GET /\nx-forwarded-for:[fd00::1%a]:1, 10.1.2.3:80\n"
                                     "x-forwarded-for:::ffff:10.0.0.2\nx-forwarded-proto:https, HTTP\n\n",
                                     "GET /\nforwarded:for=1.2.3.4\nx-real-ip:1.2.3.4\nvia:1.1 a\n\n", NULL},
};
