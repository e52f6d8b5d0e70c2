#include "tarn/base/schema.h"

#include <string.h>

#include "server/base/field_inline.h"

#define SEALED_VERSION 1

typedef VECTOR(uint8_t) any_vector;

/* ---- Members ---- */

static uint64_t load_number(const void *member, size_t size)
{
    switch (size) {
    case sizeof(uint8_t):
        return *(const uint8_t *)member;
    case sizeof(uint16_t):
        return *(const uint16_t *)member;
    case sizeof(uint32_t):
        return *(const uint32_t *)member;
    default:
        return *(const uint64_t *)member;
    }
}

static void store_number(void *member, size_t size, uint64_t value)
{
    switch (size) {
    case sizeof(uint8_t):
        *(uint8_t *)member = (uint8_t)value;
        break;
    case sizeof(uint16_t):
        *(uint16_t *)member = (uint16_t)value;
        break;
    case sizeof(uint32_t):
        *(uint32_t *)member = (uint32_t)value;
        break;
    default:
        *(uint64_t *)member = value;
    }
}

/* ---- Encoding ---- */

static void put_fields(const struct schema *schema, const uint8_t *value, struct buffer *out);

static void put_nested(const struct field *field, const void *member, struct buffer *out)
{
    size_t start = out->size, mark = field_begin_nested(out, field->number);

    if (field->schema)
        put_fields(field->schema, member, out);
    else if (field->codec)
        field->codec->encode(member, out);
    else
        for (size_t i = 0; i < field->size / sizeof(uint64_t); i++)
            varint_put(out, ((const uint64_t *)member)[i]);
    if (out->size == mark && !field->always && !field->repeated && field->present == 0)
        out->size = start;
    else
        field_end_nested(out, mark);
}

ALWAYS_INLINE void put_member(const struct field *field, const void *member, struct buffer *out)
{
    bool always = field->always || field->repeated || field->present != 0;

    if (field->schema || field->codec || field->type == FIELD_PACKED) {
        put_nested(field, member, out);
    } else if (field->type == FIELD_NUMBER || field->type == FIELD_FLAG) {
        uint64_t number = load_number(member, field->size);

        if (always || number != 0)
            field_put_head(out, field->number, 0, number);
    } else {
        struct slice bytes = field->type == FIELD_SLICE  ? *(const struct slice *)member
                             : field->type == FIELD_TEXT ? slice_from(member)
                                                         : slice_of(member, field->size);

        if (always || bytes.size > 0 || (field->nullable && bytes.data))
            field_put_bytes(out, field->number, bytes);
    }
}

static void put_fields(const struct schema *schema, const uint8_t *value, struct buffer *out)
{
    for (const struct field *field = schema->fields, *end = field + schema->count; field < end; field++) {
        any_vector vector;

        if (field->present != 0 && !field->always && !*(const bool *)(value + field->present - 1))
            continue;
        if (!field->repeated) {
            put_member(field, value + field->offset, out);
            continue;
        }
        memcpy(&vector, value + field->offset, sizeof vector);
        for (size_t i = 0; i < vector.count; i++)
            put_member(field, vector.items + i * field->size, out);
    }
    if (schema->unknown != 0)
        buffer_add(out, ((const struct unknown_fields *)(value + schema->unknown - 1))->raw);
}

void schema_encode(const struct schema *schema, const void *value, struct buffer *out)
{
    size_t mark = schema->format ? field_begin_sealed(out, schema->format, SEALED_VERSION) : 0;

    put_fields(schema, value, out);
    if (schema->format)
        field_end_sealed(out, mark);
}

/* ---- Decoding ---- */

static int take_fields(const struct schema *schema, struct slice message, struct arena *arena, uint8_t *value,
                       struct error *err);

static bool take_bytes(const struct field *field, struct slice bytes, struct arena *arena, void *member)
{
    if (field->codec)
        return field->codec->decode(bytes, arena, member);
    switch (field->type) {
    case FIELD_SLICE:
        *(struct slice *)member = bytes;
        return field->max == 0 || bytes.size <= field->max;
    case FIELD_PACKED:
        for (size_t i = 0; i < field->size / sizeof(uint64_t) && bytes.size > 0; i++)
            if (!varint_take(&bytes, (uint64_t *)member + i) ||
                (field->max != 0 && ((uint64_t *)member)[i] > field->max))
                return false;
        return true;
    case FIELD_TEXT:
        if (bytes.size >= field->size || memchr(bytes.data, 0, bytes.size))
            return false;
        memcpy(memset(member, 0, field->size), bytes.data, bytes.size);
        return true;
    default:
        if (bytes.size == field->size)
            memcpy(member, bytes.data, bytes.size);
        return bytes.size == field->size;
    }
}

/* Damage to the field itself is left in the reader. */
static int take_member(const struct field *field, struct field_reader *in, struct arena *arena, void *member,
                       struct error *err)
{
    if (!field->schema && !field->codec && (field->type == FIELD_NUMBER || field->type == FIELD_FLAG)) {
        uint64_t holds = field->type == FIELD_FLAG ? 1 : UINT64_MAX >> (64 - 8 * field->size);

        in->damaged = in->is_bytes || in->value > (field->max != 0 ? field->max : holds);
        if (!in->damaged)
            store_number(member, field->size, in->value);
        return 0;
    }
    if (in->is_bytes && field->schema)
        return take_fields(field->schema, in->bytes, arena, member, err);
    in->damaged = !in->is_bytes || !take_bytes(field, in->bytes, arena, member);
    return 0;
}

/* NULL if it is full. */
static void *push_item(const struct field *field, struct arena *arena, void *member)
{
    any_vector vector;

    memcpy(&vector, member, sizeof vector);
    if (field->count_max != 0 && vector.count == field->count_max)
        return NULL;
    vector.items = vector_make_room(arena, vector.items, vector.count++, &vector.capacity, field->size);
    memcpy(member, &vector, sizeof vector);
    return vector.items + (vector.count - 1) * field->size;
}

/* Fields mostly come in the table's order, so the search goes on from the last. */
static const struct field *find_field(const struct schema *schema, uint32_t number, size_t *at)
{
    for (size_t tried = 0; tried < schema->count; tried++) {
        if ((schema->fields[*at].number & ~FIELD_CRITICAL) == number)
            return &schema->fields[*at];
        *at = *at + 1 < schema->count ? *at + 1 : 0;
    }
    return NULL;
}

static int take_fields(const struct schema *schema, struct slice message, struct arena *arena, uint8_t *value,
                       struct error *err)
{
    struct field_reader in = {.rest = message};
    size_t at = 0;

    while (field_step(&in)) {
        const struct field *field = find_field(schema, in.number, &at);

        if (field) {
            void *member =
                field->repeated ? push_item(field, arena, value + field->offset) : value + field->offset;

            in.damaged = !member;
            if (member && take_member(field, &in, arena, member, err) < 0)
                return err->code;
            if (field->present != 0)
                *(bool *)(value + field->present - 1) = true;
        } else if (schema->unknown != 0) {
            field_keep(&in, arena, (struct unknown_fields *)(value + schema->unknown - 1));
        } else if (in.critical) {
            return error_set(err, ERR_UNSUPPORTED, "%s needs a newer version of tarn", schema->what);
        }
    }
    if (in.damaged)
        return field_finish(&in, schema->what, err);
    if (schema->is_sound && !schema->is_sound(value))
        return error_set(err, ERR_CORRUPT, "the fields of %s do not agree", schema->what);
    return schema->check ? schema->check(value, err) : 0;
}

int schema_decode_more(const struct schema *schema, struct slice message, struct arena *arena, void *out,
                       struct error *err)
{
    if (schema->format && field_unseal(message, schema->format, SEALED_VERSION, &message, err) < 0)
        return err->code;
    return take_fields(schema, message, arena, out, err);
}

int schema_decode(const struct schema *schema, struct slice message, struct arena *arena, void *out,
                  struct error *err)
{
    return schema_decode_more(schema, message, arena, memset(out, 0, schema->size), err);
}
