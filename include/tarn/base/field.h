/* field.h - the one encoding of everything that is stored or sent. Declare a message with schema.h, which is
 * built on this.
 *
 *   message = field*
 *   field   = varint(number << 2 | critical << 1 | is_bytes), then varint(value) or varint(size) and bytes
 *   sealed  = format (4 ASCII bytes), version (1 byte), message, CRC32C of all that (4 bytes, little-endian)
 *
 * A nested message is a bytes field, and a list is a repeated field. A number is never given a second
 * meaning. A reader keeps the fields that it does not know, and writes them back. One that meets an unknown
 * critical field must not change that message, nor reclaim anything on its word. */
#ifndef TARN_BASE_FIELD_H
#define TARN_BASE_FIELD_H

#include "tarn/base/buffer.h"
#include "tarn/base/error.h"
#include "tarn/base/memory.h"

/* Or this into a number when writing. Fields that the first release knows need not be critical. */
#define FIELD_CRITICAL (1u << 31)

void field_put_uint(struct buffer *out, uint32_t number, uint64_t value);
void field_put_bytes(struct buffer *out, uint32_t number, struct slice value);
/* Writes nothing for 0: readers start from zeroes. */
void field_put_nonzero(struct buffer *out, uint32_t number, uint64_t value);
/* What is appended between the two calls becomes one bytes field. */
size_t field_begin_nested(struct buffer *out, uint32_t number);
void field_end_nested(struct buffer *out, size_t mark);

/* Bare varints, for packed lists inside a bytes field. The reader advances *rest. */
void varint_put(struct buffer *out, uint64_t value);
bool varint_take(struct slice *rest, uint64_t *value) MUST_CHECK;

/*  struct field_reader in = field_read(message);
 *  while (field_next(&in))
 *      switch (in.number) {
 *      case SIZE: out->size = field_u64(&in); break;
 *      default: field_keep(&in, arena, &out->unknown);
 *      }
 *  return field_finish(&in, "a blob", err);
 *
 * A wrong type, a value out of range or a cut field marks the reader as damaged, and ends the loop. */
struct field_reader {
    struct slice rest;
    bool damaged;
    /* The present field. */
    uint32_t number;
    bool critical;
    bool is_bytes;
    uint64_t value;
    struct slice bytes;
    struct slice raw;
};

struct unknown_fields {
    struct slice raw; /* append this when encoding again */
    size_t capacity;
    bool critical;
};

struct field_reader field_read(struct slice message);
bool field_next(struct field_reader *in);
uint64_t field_u64(struct field_reader *in);
uint64_t field_at_most(struct field_reader *in, uint64_t max);
/* Borrows from the message. */
struct slice field_bytes(struct field_reader *in);
void field_keep(struct field_reader *in, struct arena *arena, struct unknown_fields *unknown);
/* ERR_CORRUPT, naming `what`, if the reader is damaged. */
int field_finish(const struct field_reader *in, const char *what, struct error *err) MUST_CHECK;

/* Appends a sealed message: begin, put the fields, end. `format` has four characters. */
size_t field_begin_sealed(struct buffer *out, const char *format, uint8_t version);
void field_end_sealed(struct buffer *out, size_t mark);
/* ERR_CORRUPT for another format or a bad checksum; ERR_UNSUPPORTED for a later version. */
int field_unseal(struct slice sealed, const char *format, uint8_t version, struct slice *message,
                 struct error *err) MUST_CHECK;

#endif
