#include "server/drive/header.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "tarn/base/bytes.h"

#define HEADER_FORMAT "TSHD"
#define HEADER_VERSION 1
#define MAC_BYTES 32
#define SIZE_AT MAC_BYTES
#define SEALED_AT (SIZE_AT + 4)
#define SEALED_BYTES_MAX (SHARD_HEADER_BYTES - SEALED_AT)

/* Empty if the size is impossible. */
static struct slice sealed_part(const struct header_block *block)
{
    size_t size = load_le32(block->bytes + SIZE_AT);

    return slice_of(block->bytes + SEALED_AT, size <= SEALED_BYTES_MAX ? size : 0);
}

static int compute_mac(const uint8_t key[HEADER_KEY_BYTES], uint64_t segment, uint64_t offset,
                       struct slice sealed, uint8_t mac[MAC_BYTES], struct error *err)
{
    uint8_t covered[16 + SEALED_BYTES_MAX];

    store_le64(covered, segment);
    store_le64(covered + 8, offset);
    memcpy(covered + 16, sealed.data, sealed.size);
    if (!HMAC(EVP_sha256(), key, HEADER_KEY_BYTES, covered, 16 + sealed.size, mac, NULL))
        return error_set(err, ERR_IO, "OpenSSL cannot compute an HMAC-SHA256");
    return 0;
}

int header_block_fill(struct header_block *block, struct slice header, struct error *err)
{
    SCOPED(buffer) sealed = {0};
    size_t mark = field_begin_sealed(&sealed, HEADER_FORMAT, HEADER_VERSION);

    buffer_add(&sealed, header);
    field_end_sealed(&sealed, mark);
    if (sealed.size > SEALED_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "a header of %zu bytes does not fit its block", header.size);
    memset(block->bytes, 0, sizeof block->bytes);
    store_le32(block->bytes + SIZE_AT, (uint32_t)sealed.size);
    memcpy(block->bytes + SEALED_AT, sealed.data, sealed.size);
    return 0;
}

int header_block_sign(struct header_block *block, const uint8_t key[HEADER_KEY_BYTES], uint64_t segment,
                      uint64_t offset, struct error *err)
{
    return compute_mac(key, segment, offset, sealed_part(block), block->bytes, err);
}

static bool is_blank(const struct header_block *block)
{
    static const struct header_block blank;

    return memcmp(block->bytes, blank.bytes, sizeof blank.bytes) == 0;
}

int header_block_open(const struct header_block *block, const uint8_t key[HEADER_KEY_BYTES], uint64_t segment,
                      uint64_t offset, struct arena *arena, struct shard_header *out, struct error *err)
{
    struct slice message = {0};
    uint8_t mac[MAC_BYTES];

    if (is_blank(block))
        return error_set(err, ERR_NOT_FOUND, "no shard lies there");
    if (compute_mac(key, segment, offset, sealed_part(block), mac, err) < 0)
        return err->code;
    if (CRYPTO_memcmp(mac, block->bytes, MAC_BYTES) != 0)
        return error_set(err, ERR_CORRUPT, "the block there is not a valid shard header");
    if (field_unseal(sealed_part(block), HEADER_FORMAT, HEADER_VERSION, &message, err) < 0)
        return err->code;
    return schema_decode(&shard_header_schema, message, arena, out, err);
}
