/* schema.h - messages declared as tables of fields, with one encoder and one decoder. field.h gives the
 * bytes.
 *
 *   static const struct field page_fields[] = {
 *       FIELD(1, body_page, id),
 *       FIELD(4, body_page, covers, .max = OBJECT_BYTES_MAX),
 *   };
 *   static SCHEMA(page_schema, body_page, page_fields, "a page", .unknown = KEPT_IN(body_page, unknown));
 *
 * Fields are written in the table's order. Zero, and what is empty, is left out unless the field is `always`.
 * A member's type gives its encoding:
 *
 *   an integer, an enum or a bool    a varint; give an enum its `max`
 *   struct slice                     bytes, which a decoded value borrows from the message
 *   uint8_t[N]                       exactly N bytes, always written
 *   char[N]                          the text, without its NUL
 *   uint64_t[N], int64_t[N]          bare varints, always written; a reader takes as many as both know
 *   any, with `schema`               a nested message
 *   any, with `codec`                the bytes that the codec makes
 *
 * Fields that a schema does not list are kept where it says, or else skipped. One that is critical and cannot
 * be kept is ERR_UNSUPPORTED. */
#ifndef TARN_BASE_SCHEMA_H
#define TARN_BASE_SCHEMA_H

#include "tarn/base/field.h"

struct codec {
    void (*encode)(const void *member, struct buffer *out);
    /* False if the bytes are damaged. */
    bool (*decode)(struct slice bytes, struct arena *arena, void *member);
};

enum field_type {
    FIELD_NUMBER,
    FIELD_FLAG,
    FIELD_SLICE,
    FIELD_FIXED,
    FIELD_TEXT,
    FIELD_PACKED,
};

struct field {
    uint32_t number; /* with FIELD_CRITICAL, if it is that */
    enum field_type type;
    size_t offset, size; /* the size of one item, if it is repeated */
    bool repeated, always;
    bool nullable;    /* a slice that is written even if it is empty, unless its data is NULL */
    size_t present;   /* KEPT_IN a bool that says whether the field is there, whatever its value */
    uint64_t max;     /* of a number, or of a slice's size; 0: what the member holds */
    size_t count_max; /* of a repeated field; 0: as many as the message has */
    const struct schema *schema;
    const struct codec *codec;
};

struct schema {
    const char *what; /* for errors */
    size_t size;
    const struct field *fields;
    size_t count;
    const char *format; /* if set, the message is sealed so, at version 1, unless it is nested */
    size_t unknown;     /* KEPT_IN a struct unknown_fields; 0: they are skipped */
    bool (*is_sound)(const void *value);                /* optional: checks what has been decoded */
    int (*check)(const void *value, struct error *err); /* the same, with an error of its own */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names */
/* clang-format off */
#define MEMBER_OF(tag, member) (((struct tag *)0)->member)
#define FIELD_TYPE_OF(member)                                                                         \
    _Generic((member), bool: FIELD_FLAG, struct slice: FIELD_SLICE, uint8_t *: FIELD_FIXED,           \
             char *: FIELD_TEXT, uint64_t *: FIELD_PACKED, int64_t *: FIELD_PACKED, default: FIELD_NUMBER)

#define FIELD(field_number, tag, member, ...)                                                         \
    {.number = field_number, .type = FIELD_TYPE_OF(MEMBER_OF(tag, member)),                           \
     .offset = offsetof(struct tag, member), .size = sizeof MEMBER_OF(tag, member), __VA_ARGS__}
/* A VECTOR, which is filled from the arena. Every item is written. */
#define REPEATED(field_number, tag, member, ...)                                                      \
    {.number = field_number, .type = FIELD_TYPE_OF(MEMBER_OF(tag, member).items[0]), .repeated = true, \
     .offset = offsetof(struct tag, member), .size = sizeof MEMBER_OF(tag, member).items[0], __VA_ARGS__}
/* For a `schema` or a `codec` that is given the whole struct as its member. */
#define FIELD_OF_ALL(field_number, ...) {.number = field_number, __VA_ARGS__}
#define KEPT_IN(tag, member) (offsetof(struct tag, member) + 1)

/* It may be preceded by `static`. Every schema is also listed in a section, where the fuzzer finds it. */
#define SCHEMA(name, tag, table, description, ...)                                                    \
    const struct schema name = {.what = description, .size = sizeof(struct tag), .fields = table,     \
                                .count = COUNT_OF(table), __VA_ARGS__};                               \
    __attribute__((used, section("tarn_schemas"))) static const struct schema *const name##_listed = &name
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */

/* Appends the message. */
void schema_encode(const struct schema *schema, const void *value, struct buffer *out);
/* Zeroes *out first. ERR_CORRUPT names the message and the field. The arena may be NULL if nothing is
 * repeated or kept, and no codec needs it. */
int schema_decode(const struct schema *schema, struct slice message, struct arena *arena, void *out,
                  struct error *err) MUST_CHECK;
/* The same without the zeroing: it adds to what *out holds, and fills the room that its vectors have. */
int schema_decode_more(const struct schema *schema, struct slice message, struct arena *arena, void *out,
                       struct error *err) MUST_CHECK;

#endif
