/* slice.h - a borrowed run of bytes. It may hold NULs, and need not end with one. */
#ifndef TARN_BASE_SLICE_H
#define TARN_BASE_SLICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Where absent differs from empty, absent is data == NULL. */
struct slice {
    const uint8_t *data;
    size_t size;
};

#define SLICE(literal) ((struct slice){(const uint8_t *)("" literal), sizeof(literal) - 1})
/* For printf: "%.*s", SLICE_ARGS(text). */
#define SLICE_ARGS(slice) (int)(slice).size, (slice).data ? (const char *)(slice).data : ""

static inline struct slice slice_of(const void *data, size_t size)
{
    return (struct slice){data, size};
}

/* NULL gives the absent slice. */
struct slice slice_from(const char *string);
/* Bytewise order; negative, zero or positive. */
int slice_compare(struct slice a, struct slice b);
bool slice_equal(struct slice a, struct slice b);
bool slice_is(struct slice a, const char *string);
bool slice_is_nocase(struct slice a, const char *string);
bool slice_starts_with(struct slice text, struct slice prefix);
bool slice_ends_with(struct slice text, struct slice suffix);
bool slice_contains(struct slice text, struct slice needle);
/* Takes the prefix off *text if that starts with it, and says whether it did. */
bool slice_remove_prefix(struct slice *text, struct slice prefix);
/* The first `count` bytes, or all but those; both clamp. */
struct slice slice_take(struct slice text, size_t count);
struct slice slice_skip(struct slice text, size_t count);
/* Without spaces, tabs, CRs and LFs at either end. */
struct slice slice_trim(struct slice text);
bool slice_find(struct slice text, struct slice needle, size_t *at);
/* Splits at the first separator. Without one it returns false, with all in *before and *after absent. */
bool slice_cut(struct slice text, char separator, struct slice *before, struct slice *after);
/* Takes the next piece off *rest: "a,,b" gives "a", "" and "b". False once *rest is absent. */
bool slice_next_piece(struct slice *rest, char separator, struct slice *piece);

#endif
