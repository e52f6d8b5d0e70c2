#include "server/s3/documents/wildcard.h"

#include <ctype.h>

static size_t next_character(struct slice text, size_t at)
{
    do
        at++;
    while (at < text.size && (text.data[at] & 0xc0) == 0x80);
    return at;
}

/* Only the last star is ever given more text: whatever an earlier one could take, it can too. */
bool wildcard_matches(struct slice pattern, struct slice text, bool ignore_case)
{
    size_t p = 0, t = 0, after_star = 0, star_end = 0;

    while (t < text.size) {
        int wanted = p < pattern.size ? pattern.data[p] : -1;

        if (wanted == '*') {
            after_star = ++p;
            star_end = t;
        } else if (wanted == '?') {
            p++;
            t = next_character(text, t);
        } else if (wanted == text.data[t] || (ignore_case && tolower(wanted) == tolower(text.data[t]))) {
            p++;
            t++;
        } else if (after_star > 0) {
            p = after_star;
            t = star_end = next_character(text, star_end);
        } else {
            return false;
        }
    }
    while (p < pattern.size && pattern.data[p] == '*')
        p++;
    return p == pattern.size;
}

bool wildcard_is_in(struct slice text)
{
    return slice_contains(text, SLICE("*")) || slice_contains(text, SLICE("?"));
}
