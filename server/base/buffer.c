#include "tarn/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/memory.h"

#define FIRST_CAPACITY 256

void buffer_release(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

uint8_t *buffer_reserve(struct buffer *buffer, size_t count)
{
    if (!buffer->data || buffer->capacity - buffer->size < count) {
        size_t needed;

        if (__builtin_add_overflow(buffer->size, count, &needed))
            needed = SIZE_MAX;
        buffer->capacity = MAX(needed, MAX(buffer->capacity * 2, FIRST_CAPACITY));
        buffer->data = memory_resize(buffer->data, buffer->capacity, 1);
    }
    return buffer->data + buffer->size;
}

uint8_t *buffer_extend(struct buffer *buffer, size_t count)
{
    uint8_t *room = buffer_reserve(buffer, count);

    buffer->size += count;
    return room;
}

void buffer_add(struct buffer *buffer, struct slice bytes)
{
    if (bytes.size > 0)
        memcpy(buffer_extend(buffer, bytes.size), bytes.data, bytes.size);
}

void buffer_add_byte(struct buffer *buffer, uint8_t byte)
{
    *buffer_extend(buffer, 1) = byte;
}

void buffer_add_string(struct buffer *buffer, const char *string)
{
    buffer_add(buffer, slice_from(string));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    for (size_t wanted = 64;;) {
        char *room = (char *)buffer_reserve(buffer, wanted);
        size_t available = buffer->capacity - buffer->size;
        va_list arguments;

        va_start(arguments, format);
        int length = vsnprintf(room, available, format, arguments);
        va_end(arguments);
        wanted = (size_t)MAX(length, 0) + 1;
        if (wanted <= available) {
            buffer->size += wanted - 1;
            return;
        }
    }
}

struct slice buffer_slice(const struct buffer *buffer)
{
    return buffer->data ? slice_of(buffer->data, buffer->size) : SLICE("");
}

const char *buffer_string(struct buffer *buffer)
{
    *buffer_reserve(buffer, 1) = '\0';
    return (const char *)buffer->data;
}
