#include "tarn/base/slice.h"

#include <string.h>

#include "tarn/base/scope.h"

struct slice slice_from(const char *string)
{
    return slice_of(string, string ? strlen(string) : 0);
}

int slice_compare(struct slice a, struct slice b)
{
    size_t shared = MIN(a.size, b.size);
    int order = shared > 0 ? memcmp(a.data, b.data, shared) : 0;

    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

bool slice_equal(struct slice a, struct slice b)
{
    return a.size == b.size && slice_compare(a, b) == 0;
}

bool slice_is(struct slice a, const char *string)
{
    return slice_equal(a, slice_from(string));
}

static int lower(int letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool slice_is_nocase(struct slice a, const char *string)
{
    for (size_t i = 0; i < a.size; i++)
        if (string[i] == '\0' || lower(a.data[i]) != lower((uint8_t)string[i]))
            return false;
    return string[a.size] == '\0';
}

bool slice_starts_with(struct slice text, struct slice prefix)
{
    return slice_equal(slice_take(text, prefix.size), prefix);
}

bool slice_ends_with(struct slice text, struct slice suffix)
{
    return text.size >= suffix.size && slice_equal(slice_skip(text, text.size - suffix.size), suffix);
}

struct slice slice_take(struct slice text, size_t count)
{
    return slice_of(text.data, MIN(count, text.size));
}

struct slice slice_skip(struct slice text, size_t count)
{
    count = MIN(count, text.size);
    return count > 0 ? slice_of(text.data + count, text.size - count) : text;
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

struct slice slice_trim(struct slice text)
{
    while (text.size > 0 && is_space(text.data[0]))
        text = slice_skip(text, 1);
    while (text.size > 0 && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

bool slice_find(struct slice text, struct slice needle, size_t *at)
{
    if (needle.size == 0) {
        *at = 0;
        return true;
    }
    const uint8_t *found = text.size > 0 ? memmem(text.data, text.size, needle.data, needle.size) : NULL;
    if (found)
        *at = (size_t)(found - text.data);
    return found != NULL;
}

bool slice_contains(struct slice text, struct slice needle)
{
    size_t at;

    return slice_find(text, needle, &at);
}

bool slice_remove_prefix(struct slice *text, struct slice prefix)
{
    bool found = slice_starts_with(*text, prefix);

    *text = slice_skip(*text, found ? prefix.size : 0);
    return found;
}

bool slice_cut(struct slice text, char separator, struct slice *before, struct slice *after)
{
    const uint8_t *found = text.size > 0 ? memchr(text.data, separator, text.size) : NULL;
    size_t at = found ? (size_t)(found - text.data) : text.size;

    *before = slice_take(text, at);
    *after = found ? slice_skip(text, at + 1) : (struct slice){0};
    return found != NULL;
}

bool slice_next_piece(struct slice *rest, char separator, struct slice *piece)
{
    if (!rest->data)
        return false;
    slice_cut(*rest, separator, piece, rest);
    return true;
}
