/* field_inline.h - the steps of field.h that are taken for every field. A small request passes hundreds, so
 * schema.c has them inline. */
#ifndef TARN_BASE_FIELD_INLINE_H
#define TARN_BASE_FIELD_INLINE_H

#include "tarn/base/field.h"

#define VARINT_BYTES_MAX 10
#define FIELD_HEAD_BYTES_MAX ((size_t)2 * VARINT_BYTES_MAX)
#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
    TAG_IS_BYTES = 1,
    TAG_CRITICAL = 2,
    TAG_NUMBER_SHIFT = 2
};

/* Returns where it ends. */
ALWAYS_INLINE uint8_t *varint_store(uint8_t *room, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *room++ = (uint8_t)(value | 0x80);
    *room++ = (uint8_t)value;
    return room;
}

/* A tag, and the number or size after it. */
ALWAYS_INLINE void field_put_head(struct buffer *out, uint32_t number, unsigned type, uint64_t value)
{
    unsigned critical = number & FIELD_CRITICAL ? TAG_CRITICAL : 0;
    uint64_t tag = (uint64_t)(number & ~FIELD_CRITICAL) << TAG_NUMBER_SHIFT | critical | type;

    if (out->capacity - out->size < FIELD_HEAD_BYTES_MAX)
        buffer_reserve(out, FIELD_HEAD_BYTES_MAX);
    out->size = (size_t)(varint_store(varint_store(out->data + out->size, tag), value) - out->data);
}

/* Tags, and most sizes and numbers, take one byte. */
ALWAYS_INLINE bool varint_take_short(struct slice *rest, uint64_t *value)
{
    if (rest->size == 0 || rest->data[0] >= 0x80)
        return varint_take(rest, value);
    *value = *rest->data++;
    rest->size--;
    return true;
}

ALWAYS_INLINE bool field_take(struct field_reader *in)
{
    struct slice rest = in->rest;
    uint64_t tag;

    if (!varint_take_short(&rest, &tag) || tag >> TAG_NUMBER_SHIFT >= FIELD_CRITICAL ||
        !varint_take_short(&rest, &in->value))
        return false;
    in->number = (uint32_t)(tag >> TAG_NUMBER_SHIFT);
    in->critical = tag & TAG_CRITICAL;
    in->is_bytes = tag & TAG_IS_BYTES;
    in->bytes = (struct slice){0};
    if (in->is_bytes) {
        if (in->value > rest.size)
            return false;
        in->bytes = slice_of(rest.data, in->value);
        rest = slice_of(rest.data + in->value, rest.size - in->value);
    }
    in->raw = slice_of(in->rest.data, in->rest.size - rest.size);
    in->rest = rest;
    return true;
}

ALWAYS_INLINE bool field_step(struct field_reader *in)
{
    if (in->damaged || in->rest.size == 0)
        return false;
    in->damaged = !field_take(in);
    return !in->damaged;
}

#endif
