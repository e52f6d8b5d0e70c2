#include "tarn/base/field.h"

#include <string.h>

#include "server/base/field_inline.h"
#include "tarn/base/bytes.h"
#include "tarn/base/hash.h"

#define FORMAT_BYTES 4
#define SEAL_PREFIX_BYTES (FORMAT_BYTES + 1)
#define SEAL_CRC_BYTES 4

void varint_put(struct buffer *out, uint64_t value)
{
    uint8_t *room = buffer_reserve(out, VARINT_BYTES_MAX);

    out->size += (size_t)(varint_store(room, value) - room);
}

bool varint_take(struct slice *rest, uint64_t *value)
{
    const uint8_t *bytes = rest->data;
    size_t size = rest->size;
    uint64_t sum = 0;

#pragma GCC unroll 10
    for (size_t i = 0; i < VARINT_BYTES_MAX; i++) {
        if (i == size || (i == VARINT_BYTES_MAX - 1 && bytes[i] > 1))
            return false;
        sum |= (uint64_t)(bytes[i] & 0x7f) << (7 * i);
        if (bytes[i] < 0x80) {
            *rest = slice_of(bytes + i + 1, size - i - 1);
            *value = sum;
            return true;
        }
    }
    return false;
}

void field_put_uint(struct buffer *out, uint32_t number, uint64_t value)
{
    field_put_head(out, number, 0, value);
}

void field_put_bytes(struct buffer *out, uint32_t number, struct slice value)
{
    field_put_head(out, number, TAG_IS_BYTES, value.size);
    buffer_add(out, value);
}

void field_put_nonzero(struct buffer *out, uint32_t number, uint64_t value)
{
    if (value != 0)
        field_put_uint(out, number, value);
}

size_t field_begin_nested(struct buffer *out, uint32_t number)
{
    field_put_head(out, number, TAG_IS_BYTES, 0);
    return out->size;
}

/* One byte was left for the size; a longer one shifts the content. */
void field_end_nested(struct buffer *out, size_t mark)
{
    uint8_t prefix[VARINT_BYTES_MAX];
    size_t size = out->size - mark;
    size_t extra = (size_t)(varint_store(prefix, size) - prefix) - 1;

    if (extra > 0) {
        buffer_extend(out, extra);
        memmove(out->data + mark + extra, out->data + mark, size);
    }
    memcpy(out->data + mark - 1, prefix, extra + 1);
}

struct field_reader field_read(struct slice message)
{
    return (struct field_reader){.rest = message};
}

bool field_next(struct field_reader *in)
{
    return field_step(in);
}

uint64_t field_at_most(struct field_reader *in, uint64_t max)
{
    if (in->is_bytes || in->value > max) {
        in->damaged = true;
        return 0;
    }
    return in->value;
}

uint64_t field_u64(struct field_reader *in)
{
    return field_at_most(in, UINT64_MAX);
}

struct slice field_bytes(struct field_reader *in)
{
    if (!in->is_bytes)
        in->damaged = true;
    return in->bytes;
}

void field_keep(struct field_reader *in, struct arena *arena, struct unknown_fields *unknown)
{
    size_t size = unknown->raw.size + in->raw.size;
    uint8_t *room = (uint8_t *)unknown->raw.data;

    if (!room || size > unknown->capacity) {
        unknown->capacity = size * 2;
        room = arena_zeroed(arena, unknown->capacity, 1);
        if (unknown->raw.data)
            memcpy(room, unknown->raw.data, unknown->raw.size);
    }
    memcpy(room + unknown->raw.size, in->raw.data, in->raw.size);
    unknown->raw = slice_of(room, size);
    unknown->critical |= in->critical;
}

int field_finish(const struct field_reader *in, const char *what, struct error *err)
{
    if (in->damaged)
        return error_set(err, ERR_CORRUPT, "the encoding of %s is damaged near field %u", what, in->number);
    return 0;
}

size_t field_begin_sealed(struct buffer *out, const char *format, uint8_t version)
{
    size_t mark = out->size;

    buffer_add(out, slice_of(format, FORMAT_BYTES));
    buffer_add_byte(out, version);
    return mark;
}

void field_end_sealed(struct buffer *out, size_t mark)
{
    uint32_t crc = hash_crc32c(0, slice_skip(buffer_slice(out), mark));

    store_le32(buffer_extend(out, SEAL_CRC_BYTES), crc);
}

int field_unseal(struct slice sealed, const char *format, uint8_t version, struct slice *message,
                 struct error *err)
{
    if (sealed.size < SEAL_PREFIX_BYTES + SEAL_CRC_BYTES || memcmp(sealed.data, format, FORMAT_BYTES) != 0)
        return error_set(err, ERR_CORRUPT, "these bytes are not in the format %.4s", format);
    struct slice covered = slice_take(sealed, sealed.size - SEAL_CRC_BYTES);
    if (hash_crc32c(0, covered) != load_le32(sealed.data + covered.size))
        return error_set(err, ERR_CORRUPT, "a %.4s message fails its checksum", format);
    if (sealed.data[FORMAT_BYTES] > version)
        return error_set(err, ERR_UNSUPPORTED, "a %.4s message has version %u, which needs a newer tarn",
                         format, sealed.data[FORMAT_BYTES]);
    *message = slice_skip(covered, SEAL_PREFIX_BYTES);
    return 0;
}
