/* memory.h - heap and arena allocation.
 *
 * None of these returns NULL: when the heap is exhausted the process ends, which loses nothing that was
 * acknowledged. So bound every size that comes from outside before allocating it. Bodies go through
 * pool.h, which refuses instead. */
#ifndef TARN_BASE_MEMORY_H
#define TARN_BASE_MEMORY_H

#include <stdarg.h>
#include <stddef.h>

#include "tarn/base/scope.h"
#include "tarn/base/slice.h"

#define ALLOCATES __attribute__((returns_nonnull, warn_unused_result))

/* Release these with free(). */
void *memory_zeroed(size_t count, size_t size) ALLOCATES;
void *memory_resize(void *old, size_t count, size_t size) ALLOCATES;
char *memory_string(struct slice text) ALLOCATES;

#define NEW(type) ((type *)memory_zeroed(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)memory_zeroed((count), sizeof(type)))

/* Memory that is released all at once. Zero-initialise it. Not thread-safe. */
struct arena {
    struct arena_block *blocks;
};

/* For an empty arena that will hold little: its first block fits just `count` allocations of `bytes` in all.
 */
void arena_expect(struct arena *arena, size_t count, size_t bytes);
void *arena_zeroed(struct arena *arena, size_t count, size_t size) ALLOCATES;
/* The copy is followed by a NUL that its size does not count. */
struct slice arena_copy(struct arena *arena, struct slice bytes);
char *arena_string(struct arena *arena, struct slice text) ALLOCATES;
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3) ALLOCATES;
char *arena_vprintf(struct arena *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0) ALLOCATES;
/* A copy, with its ASCII letters in lower case. */
struct slice arena_lower_case(struct arena *arena, struct slice text);
/* What it has taken from the heap. */
size_t arena_bytes(const struct arena *arena);
void arena_release(struct arena *arena);

#define ARENA_NEW(arena, type) ((type *)arena_zeroed((arena), 1, sizeof(type)))
#define ARENA_ARRAY(arena, type, count) ((type *)arena_zeroed((arena), (count), sizeof(type)))

/* A growable array. Zero-initialise it. A push appends one zeroed item, yields its address and may move
 * the others. Fill a vector with one of the two macros only; after VECTOR_PUSH, free(vector.items). */
#define VECTOR(type)     \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }
#define VECTOR_PUSH(vector) ARENA_PUSH(NULL, vector)
#define ARENA_PUSH(arena, vector)                                                                       \
    ((vector)->items = vector_make_room((arena), (vector)->items, (vector)->count, &(vector)->capacity, \
                                        sizeof(__typeof__((vector)->items[0]))),                        \
     &(vector)->items[(vector)->count++])

void *vector_make_room(struct arena *arena, void *items, size_t count, size_t *capacity,
                       size_t size) ALLOCATES;

#endif
