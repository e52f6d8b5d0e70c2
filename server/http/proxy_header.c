/* proxy_header.c - follows proxy-protocol.txt of HAProxy 2.6, sections 2.1 and 2.2. */
#include "server/http/proxy_header.h"

#include "tarn/base/bytes.h"
#include "tarn/base/hash.h"
#include "tarn/base/text.h"

#define V1_SIGNATURE SLICE("PROXY ")
#define V1_BYTES_MAX 107

/* The signature, then version and command, family and transport, and the length of the rest. */
#define V2_SIGNATURE SLICE("\r\n\r\n\0\r\nQUIT\n")
#define V2_FIXED_BYTES 16
#define V2_LOCAL 0x20
#define V2_PROXY 0x21
#define TRANSPORT_STREAM 1
#define TRANSPORT_LAST 2

#define TLV_HEAD_BYTES 3
#define TLV_CRC32C 0x03
#define TLV_SSL 0x20
#define SSL_FIXED_BYTES 5
#define SSL_CLIENT_USED_TLS 0x01

static int invalid(struct error *err, const char *why)
{
    return error_set(err, ERR_INVALID, "%s", why);
}

/* ---- Version 1: "PROXY TCP4 source destination port port\r\n" ---- */

static bool take_address(struct slice *words, bool is_v6, struct network *out)
{
    struct slice word;

    return slice_next_piece(words, ' ', &word) && slice_contains(word, SLICE(":")) == is_v6 &&
           !slice_contains(word, SLICE("%")) && network_parse_address(word, out);
}

static bool take_port(struct slice *words)
{
    struct slice word;
    uint64_t port;

    return slice_next_piece(words, ' ', &word) && text_parse_u64(word, &port) && port <= UINT16_MAX &&
           (word.size == 1 || word.data[0] != '0');
}

static bool parse_line(struct slice line, struct proxy_header *out)
{
    struct slice protocol, words;
    struct network destination;

    if (slice_starts_with(line, SLICE("UNKNOWN")))
        return true;
    slice_cut(line, ' ', &protocol, &words);

    bool is_v6 = slice_is(protocol, "TCP6");
    out->has_source = true;
    return (is_v6 || slice_is(protocol, "TCP4")) && take_address(&words, is_v6, &out->source) &&
           take_address(&words, is_v6, &destination) && take_port(&words) && take_port(&words) && !words.data;
}

static int parse_v1(struct slice input, struct proxy_header *out, struct error *err)
{
    size_t end;

    if (!slice_find(slice_take(input, V1_BYTES_MAX), SLICE("\r\n"), &end))
        return input.size < V1_BYTES_MAX ? 0 : invalid(err, "its PROXY line does not end");
    if (!parse_line(slice_skip(slice_take(input, end), V1_SIGNATURE.size), out))
        return invalid(err, "its PROXY line is malformed");
    return (int)end + 2;
}

/* ---- Version 2 ---- */

/* It is computed over the whole header, with zeros in its own place. */
static bool checksum_matches(struct slice header, struct slice value)
{
    size_t at = (size_t)(value.data - header.data);
    uint32_t crc = hash_crc32c(hash_crc32c(0, slice_take(header, at)), SLICE("\0\0\0\0"));

    return value.size == sizeof crc &&
           hash_crc32c(crc, slice_skip(header, at + sizeof crc)) == load_be32(value.data);
}

static int parse_tlvs(struct slice header, struct slice tlvs, struct proxy_header *out, struct error *err)
{
    while (tlvs.size > 0) {
        if (tlvs.size < TLV_HEAD_BYTES || load_be16(tlvs.data + 1) > tlvs.size - TLV_HEAD_BYTES)
            return invalid(err, "a field of its PROXY header is cut short");

        uint8_t type = tlvs.data[0];
        struct slice value = slice_of(tlvs.data + TLV_HEAD_BYTES, load_be16(tlvs.data + 1));

        if (type == TLV_CRC32C && !checksum_matches(header, value))
            return invalid(err, "its PROXY header fails its checksum");
        if (type == TLV_SSL)
            out->client_used_tls = value.size >= SSL_FIXED_BYTES && value.data[0] & SSL_CLIENT_USED_TLS;
        tlvs = slice_skip(tlvs, TLV_HEAD_BYTES + value.size);
    }
    return 0;
}

static int parse_relayed(struct slice header, struct proxy_header *out, struct error *err)
{
    /* Unspecified, IPv4, IPv6 and Unix. The block has two addresses, and for IP two ports. */
    static const struct {
        size_t ip_bytes, block_bytes;
    } families[] = {{0, 0}, {4, 12}, {16, 36}, {0, 216}};
    size_t family = header.data[13] >> 4, transport = header.data[13] & 15U;
    struct slice block = slice_skip(header, V2_FIXED_BYTES);

    if (family >= COUNT_OF(families) || transport > TRANSPORT_LAST)
        return invalid(err, "its PROXY header has an unknown address family or transport");
    if (families[family].ip_bytes == 0 || transport != TRANSPORT_STREAM)
        return 0;
    if (block.size < families[family].block_bytes)
        return invalid(err, "the addresses in its PROXY header are cut short");
    out->has_source = true;
    out->source = network_of_bytes(slice_take(block, families[family].ip_bytes));
    return parse_tlvs(header, slice_skip(block, families[family].block_bytes), out, err);
}

static int parse_v2(struct slice input, struct proxy_header *out, struct error *err)
{
    if (input.size < V2_FIXED_BYTES)
        return 0;

    uint8_t command = input.data[12];
    size_t size = V2_FIXED_BYTES + (size_t)load_be16(input.data + 14);

    if (command != V2_LOCAL && command != V2_PROXY)
        return invalid(err, "its PROXY header has an unknown version or command");
    if (size > PROXY_HEADER_BYTES_MAX)
        return error_set(err, ERR_INVALID, "its PROXY header is over %d bytes", PROXY_HEADER_BYTES_MAX);
    if (input.size < size)
        return 0;
    if (command == V2_PROXY && parse_relayed(slice_take(input, size), out, err) < 0)
        return err->code;
    return (int)size;
}

static bool may_start_with(struct slice input, struct slice signature)
{
    return slice_starts_with(signature, slice_take(input, signature.size));
}

int proxy_header_parse(struct slice input, struct proxy_header *out, struct error *err)
{
    *out = (struct proxy_header){0};
    if (may_start_with(input, V2_SIGNATURE))
        return parse_v2(input, out, err);
    if (may_start_with(input, V1_SIGNATURE))
        return parse_v1(input, out, err);
    return invalid(err, "it does not begin with a PROXY header");
}
