/* forwarding.c - walks from the socket's peer back towards the client, for as long as each hop is trusted.
 *
 * I1. Only a trusted proxy's word about the hop before it is believed.
 * I2. A proxy's address never passes for a client's, since proxies tend to lie in the very networks that
 *     policies allow. So the client is in doubt if a trusted hop names none, and if the walk ends at a hop
 *     that is not trusted but says that it forwards. */
#include "server/http/forwarding.h"

#include "tarn/base/text.h"

struct hops {
    size_t count; /* may exceed FORWARDING_HOPS_MAX */
    struct slice items[FORWARDING_HOPS_MAX];
};

bool proxies_include(const struct http_proxies *proxies, const struct network *address)
{
    for (size_t i = 0; i < proxies->trusted.count; i++)
        if (network_contains(&proxies->trusted.items[i], address))
            return true;
    return false;
}

static bool says_it_was_forwarded(const struct http_request *request)
{
    for (size_t i = 0; i < request->header_count; i++) {
        struct slice name = request->headers[i].name;

        if (slice_starts_with(name, SLICE("x-forwarded-")) || slice_equal(name, SLICE("forwarded")) ||
            slice_equal(name, SLICE("x-real-ip")) || slice_equal(name, SLICE("via")))
            return true;
    }
    return false;
}

/* Each proxy appends to the header, or repeats it, so the nearest hop comes last. */
static void read_hops(const struct http_request *request, const char *name, struct hops *out)
{
    out->count = 0;
    for (size_t i = 0; i < request->header_count; i++) {
        struct slice rest = request->headers[i].value, item;

        if (!slice_is(request->headers[i].name, name))
            continue;
        while (slice_next_piece(&rest, ',', &item))
            if (out->count++ < FORWARDING_HOPS_MAX)
                out->items[out->count - 1] = slice_trim(item);
    }
}

/* Some proxies add the port: "192.0.2.1:4711", "[2001:db8::1]:4711". */
static bool parse_hop(struct slice text, struct network *out)
{
    struct slice host, rest;
    uint64_t port;

    if (slice_starts_with(text, SLICE("[")))
        return slice_cut(slice_skip(text, 1), ']', &host, &rest) &&
               (rest.size == 0 || (rest.data[0] == ':' && text_parse_u64(slice_skip(rest, 1), &port))) &&
               network_parse_address(host, out);
    if (slice_cut(text, ':', &host, &rest) && text_parse_u64(rest, &port))
        text = host;
    return network_parse_address(text, out);
}

/* Moves *at, a trusted proxy, back through the hops. True if it reaches the first. */
static bool walk_back(const struct http_proxies *proxies, const struct hops *hops, struct network *at)
{
    size_t left = hops->count;

    if (left > FORWARDING_HOPS_MAX)
        return false;
    while (left > 0 && proxies_include(proxies, at) && parse_hop(hops->items[left - 1], at))
        left--;
    return left == 0;
}

/* One plain hop is enough to expose a request, and a client cannot hide it by sending "https" itself. */
static void read_scheme(const struct http_request *request, struct http_client *client)
{
    struct hops schemes;

    read_hops(request, "x-forwarded-proto", &schemes);
    client->scheme_in_doubt = schemes.count == 0 || schemes.count > FORWARDING_HOPS_MAX;
    if (client->scheme_in_doubt)
        return;
    client->secure = true;
    for (size_t i = 0; i < schemes.count; i++) {
        bool is_https = slice_is_nocase(schemes.items[i], "https");

        client->secure &= is_https;
        client->scheme_in_doubt |= !is_https && !slice_is_nocase(schemes.items[i], "http");
    }
}

/* Moves *at from the socket's peer to the farthest hop that is vouched for. False if it hides another. */
static bool trace(const struct http_proxies *proxies, const struct proxy_header *header,
                  const struct http_request *request, struct network *at, struct http_client *client)
{
    struct hops hops;

    if (!proxies_include(proxies, at))
        return !says_it_was_forwarded(request);
    if (proxies->use_proxy_protocol) {
        if (!header->has_source)
            return false;
        *at = header->source;
        client->secure |= header->client_used_tls;
        if (!says_it_was_forwarded(request))
            return true;
    }
    read_hops(request, "x-forwarded-for", &hops);
    if (hops.count == 0 || !walk_back(proxies, &hops, at))
        return false;
    read_scheme(request, client);
    return true;
}

struct http_client forwarding_find_client(const struct http_proxies *proxies, const struct network *peer,
                                          const struct proxy_header *header,
                                          const struct http_request *request)
{
    struct http_client client = {.secure = request->secure};
    struct network at = *peer;

    if (!trace(proxies, header, request, &at, &client) || proxies_include(proxies, &at))
        client.address_in_doubt = client.scheme_in_doubt = true;
    client.address = network_address_text(&at);
    if (proxies_include(proxies, peer))
        client.proxy = network_address_text(peer);
    return client;
}
