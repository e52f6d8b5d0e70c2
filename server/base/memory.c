#include "tarn/base/memory.h"

#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ARENA_BLOCK_BYTES (8 * KIB)

struct arena_block {
    struct arena_block *next;
    size_t used, size;
    _Alignas(max_align_t) uint8_t data[];
};

static _Noreturn void out_of_memory(void)
{
    (void)fputs("tarn: out of memory\n", stderr);
    abort();
}

/* Leaves headroom, so that callers may round the result up. */
static size_t total_size(size_t count, size_t size)
{
    size_t total;

    if (__builtin_mul_overflow(count, size, &total) || total > SIZE_MAX / 2)
        out_of_memory();
    return total;
}

void *memory_zeroed(size_t count, size_t size)
{
    size_t total = total_size(count, size);
    void *memory = calloc(1, MAX(total, 1));

    if (!memory)
        out_of_memory();
    return memory;
}

void *memory_resize(void *old, size_t count, size_t size)
{
    size_t total = total_size(count, size);
    void *memory = realloc(old, MAX(total, 1));

    if (!memory)
        out_of_memory();
    return memory;
}

static char *copy_terminated(char *room, struct slice text)
{
    if (text.size > 0)
        memcpy(room, text.data, text.size);
    room[text.size] = '\0';
    return room;
}

char *memory_string(struct slice text)
{
    return copy_terminated(memory_resize(NULL, text.size + 1, 1), text);
}

/* A dedicated block goes behind the one that is being filled. */
static struct arena_block *add_block(struct arena *arena, size_t needed, bool dedicated)
{
    size_t size = dedicated ? needed : ARENA_BLOCK_BYTES;
    struct arena_block *block = memory_resize(NULL, 1, sizeof *block + size);
    struct arena_block **link = dedicated && arena->blocks ? &arena->blocks->next : &arena->blocks;

    block->used = 0;
    block->size = size;
    block->next = *link;
    *link = block;
    ASAN_POISON_MEMORY_REGION(block->data, size);
    return block;
}

static void *arena_take(struct arena *arena, size_t size)
{
    const size_t alignment = _Alignof(max_align_t);
    /* Always at least one byte of padding, which ASan watches. */
    size_t padded = (size / alignment + 1) * alignment;
    struct arena_block *block = arena->blocks;

    if (!block || block->size - block->used < padded)
        block = add_block(arena, padded, padded > ARENA_BLOCK_BYTES / 2);
    void *memory = block->data + block->used;
    block->used += padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    return memory;
}

void arena_expect(struct arena *arena, size_t count, size_t bytes)
{
    if (!arena->blocks)
        add_block(arena, total_size(bytes, 1) + total_size(count, _Alignof(max_align_t)), true);
}

void *arena_zeroed(struct arena *arena, size_t count, size_t size)
{
    size_t total = total_size(count, size);

    return memset(arena_take(arena, total), 0, total);
}

char *arena_string(struct arena *arena, struct slice text)
{
    return copy_terminated(arena_take(arena, total_size(text.size, 1) + 1), text);
}

struct slice arena_copy(struct arena *arena, struct slice bytes)
{
    return slice_of(arena_string(arena, bytes), bytes.size);
}

struct slice arena_lower_case(struct arena *arena, struct slice text)
{
    char *lower = arena_string(arena, text);

    for (size_t i = 0; i < text.size; i++)
        if (lower[i] >= 'A' && lower[i] <= 'Z')
            lower[i] = (char)(lower[i] - 'A' + 'a');
    return slice_of(lower, text.size);
}

char *arena_vprintf(struct arena *arena, const char *format, va_list arguments)
{
    va_list measured;

    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    size_t size = (size_t)MAX(length, 0) + 1;
    char *text = arena_zeroed(arena, size, 1);
    (void)vsnprintf(text, size, format, arguments);
    return text;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = arena_vprintf(arena, format, arguments);
    va_end(arguments);
    return text;
}

size_t arena_bytes(const struct arena *arena)
{
    size_t bytes = 0;

    for (const struct arena_block *block = arena->blocks; block; block = block->next)
        bytes += sizeof *block + block->size;
    return bytes;
}

void arena_release(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;

        arena->blocks = block->next;
        free(block);
    }
}

void *vector_make_room(struct arena *arena, void *items, size_t count, size_t *capacity, size_t size)
{
    if (count >= *capacity) {
        *capacity = MAX(count * 2, 4);
        if (arena) {
            void *grown = arena_take(arena, total_size(*capacity, size));

            items = count > 0 ? memcpy(grown, items, count * size) : grown;
        } else {
            items = memory_resize(items, *capacity, size);
        }
    }
    memset((uint8_t *)items + count * size, 0, size);
    return items;
}
