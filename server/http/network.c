#include "tarn/network.h"

#include <arpa/inet.h>
#include <string.h>

#include "tarn/base/text.h"

#define MAPPED_PREFIX SLICE("\0\0\0\0\0\0\0\0\0\0\xff\xff")

static struct network network_of(struct slice address, size_t bits)
{
    if (bits >= 8 * MAPPED_PREFIX.size && slice_starts_with(address, MAPPED_PREFIX)) {
        address = slice_skip(address, MAPPED_PREFIX.size);
        bits -= 8 * MAPPED_PREFIX.size;
    }

    struct network network = {.is_v6 = address.size == sizeof(struct in6_addr), .bits = (uint8_t)bits};
    memcpy(network.bytes, address.data, address.size);
    return network;
}

struct network network_of_bytes(struct slice address)
{
    return network_of(address, 8 * address.size);
}

struct network network_of_socket(const struct sockaddr *address)
{
    const struct sockaddr_in6 *v6 = (const void *)address;
    const struct sockaddr_in *v4 = (const void *)address;

    return network_of_bytes(address->sa_family == AF_INET6 ? slice_of(&v6->sin6_addr, sizeof v6->sin6_addr)
                                                           : slice_of(&v4->sin_addr, sizeof v4->sin_addr));
}

bool network_parse(struct slice text, struct network *out)
{
    struct slice address, length, zone;
    char copy[INET6_ADDRSTRLEN] = "";
    uint8_t bytes[sizeof(struct in6_addr)];

    slice_cut(text, '/', &address, &length);
    slice_cut(address, '%', &address, &zone);
    if (address.size == 0 || address.size >= sizeof copy || memchr(address.data, '\0', address.size))
        return false;
    memcpy(copy, address.data, address.size);

    bool is_v6 = strchr(copy, ':') != NULL;
    size_t size = is_v6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
    uint64_t bits = 8 * size;
    if (inet_pton(is_v6 ? AF_INET6 : AF_INET, copy, bytes) != 1 ||
        (length.data && (!text_parse_u64(length, &bits) || bits > 8 * size)))
        return false;
    *out = network_of(slice_of(bytes, size), bits);
    return true;
}

bool network_parse_address(struct slice text, struct network *out)
{
    return !slice_contains(text, SLICE("/")) && network_parse(text, out);
}

bool network_contains(const struct network *network, const struct network *address)
{
    size_t whole = network->bits / 8U, spare = network->bits % 8U;

    return network->is_v6 == address->is_v6 && memcmp(network->bytes, address->bytes, whole) == 0 &&
           (spare == 0 || (network->bytes[whole] ^ address->bytes[whole]) >> (8 - spare) == 0);
}

struct address_text network_address_text(const struct network *address)
{
    struct address_text out = {""};

    inet_ntop(address->is_v6 ? AF_INET6 : AF_INET, address->bytes, out.text, sizeof out.text);
    return out;
}
