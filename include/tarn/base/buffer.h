/* buffer.h - a growable run of bytes on the heap. Zero-initialise it. It grows as memory.h allocates. */
#ifndef TARN_BASE_BUFFER_H
#define TARN_BASE_BUFFER_H

#include "tarn/base/scope.h"
#include "tarn/base/slice.h"

struct buffer {
    uint8_t *data;
    size_t size; /* may be lowered by the owner */
    size_t capacity;
};

void buffer_release(struct buffer *buffer);
/* Makes room for `count` more bytes, and returns where they start; the size stays. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t count);
/* The same, and counts them in. They are not initialised. */
uint8_t *buffer_extend(struct buffer *buffer, size_t count);
void buffer_add(struct buffer *buffer, struct slice bytes);
void buffer_add_byte(struct buffer *buffer, uint8_t byte);
void buffer_add_string(struct buffer *buffer, const char *string);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Both are valid until the next change. */
struct slice buffer_slice(const struct buffer *buffer);
const char *buffer_string(struct buffer *buffer);

#endif
