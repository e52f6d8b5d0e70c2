/* quantity.c - numbers, sizes and durations as people type and read them. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "tarn/base/clock.h"
#include "tarn/base/text.h"

#define FRACTION_DIGITS_MAX 6

struct quantity_unit {
    const char *spellings; /* separated by commas */
    uint64_t factor;
};

static const struct quantity_unit size_units[] = {
    {",b,byte,bytes", 1}, {"k,kb,ki,kib", KIB}, {"m,mb,mi,mib", MIB},
    {"g,gb,gi,gib", GIB}, {"t,tb,ti,tib", TIB}, {"p,pb,pi,pib", 1024 * TIB},
};

static const struct quantity_unit duration_units[] = {
    {"ms,msec,millisecond,milliseconds", 1},
    {",s,sec,secs,second,seconds", SECOND_MS},
    {"m,min,mins,minute,minutes", MINUTE_MS},
    {"h,hr,hrs,hour,hours", HOUR_MS},
    {"d,day,days", DAY_MS},
    {"w,week,weeks", 7 * DAY_MS},
};

bool text_parse_u64(struct slice text, uint64_t *out)
{
    uint64_t value = 0;

    if (text.size == 0)
        return false;
    for (size_t i = 0; i < text.size; i++)
        if (!isdigit(text.data[i]) || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, text.data[i] - '0', &value))
            return false;
    *out = value;
    return true;
}

static struct slice take_while(struct slice *rest, int (*belongs)(int))
{
    size_t count = 0;

    while (count < rest->size && belongs(rest->data[count]))
        count++;
    struct slice taken = slice_take(*rest, count);
    *rest = slice_skip(*rest, count);
    return taken;
}

/* Word processors put no-break spaces between a number and its unit. */
static void skip_spaces(struct slice *rest)
{
    take_while(rest, isspace);
    if (slice_starts_with(*rest, SLICE("\xc2\xa0")))
        *rest = slice_skip(*rest, 2);
}

static bool find_unit(struct slice word, const struct quantity_unit *units, size_t count, uint64_t *factor)
{
    char typed[16] = {0};

    if (word.size >= sizeof typed)
        return false;
    for (size_t i = 0; i < word.size; i++)
        typed[i] = (char)word.data[i];
    for (size_t i = 0; i < count; i++) {
        struct slice spelling;

        for (struct slice rest = slice_from(units[i].spellings); slice_next_piece(&rest, ',', &spelling);)
            if (slice_is_nocase(spelling, typed)) {
                *factor = units[i].factor;
                return true;
            }
    }
    return false;
}

/* Takes one number with its unit off *rest. */
static bool take_quantity(struct slice *rest, const struct quantity_unit *units, size_t count, uint64_t *out)
{
    uint64_t whole, fraction = 0, scale = 1, factor;

    if (!text_parse_u64(take_while(rest, isdigit), &whole))
        return false;
    if (slice_starts_with(*rest, SLICE("."))) {
        *rest = slice_skip(*rest, 1);
        struct slice digits = take_while(rest, isdigit);
        if (digits.size > FRACTION_DIGITS_MAX || !text_parse_u64(digits, &fraction))
            return false;
        for (size_t i = 0; i < digits.size; i++)
            scale *= 10;
    }
    skip_spaces(rest);
    if (!find_unit(take_while(rest, isalpha), units, count, &factor))
        return false;
    skip_spaces(rest);
    /* "4.096" bytes is more likely a thousands separator than a fraction. */
    if (factor == 1 && scale > 1)
        return false;
    uint64_t part = factor / scale * fraction + factor % scale * fraction / scale;
    return !__builtin_mul_overflow(whole, factor, out) && !__builtin_add_overflow(*out, part, out);
}

int text_parse_size(struct slice text, uint64_t *bytes, struct error *err)
{
    struct slice rest = slice_trim(text);
    uint64_t value;

    if (!take_quantity(&rest, size_units, COUNT_OF(size_units), &value) || rest.size > 0)
        return error_set(err, ERR_INVALID, "'%.*s' is not a size; write it like 4096, 256k or 1.5 GiB",
                         SLICE_ARGS(text));
    *bytes = value;
    return 0;
}

int text_parse_duration(struct slice text, int64_t *duration_ms, struct error *err)
{
    const uint64_t longest_ms = DAY_MS * 365 * 100;
    struct slice rest = slice_trim(text);
    uint64_t total = 0, value;
    bool ends_bare = rest.size > 0 && isdigit(rest.data[rest.size - 1]);

    do {
        /* Only a lone number may lack its unit: "1h30" could mean two things. */
        if (!take_quantity(&rest, duration_units, COUNT_OF(duration_units), &value) ||
            value > longest_ms - total || (ends_bare && rest.size > 0))
            return error_set(err, ERR_INVALID, "'%.*s' is not a duration; write it like 30s, 10m or 1h30m",
                             SLICE_ARGS(text));
        total += value;
    } while (rest.size > 0);
    *duration_ms = (int64_t)total;
    return 0;
}

struct short_text text_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct short_text out;
    uint64_t factor = 1;
    size_t unit = 0;

    for (; bytes / factor >= 1024; factor *= 1024)
        unit++;
    (void)snprintf(out.text, sizeof out.text, "%.*f %s", bytes % factor != 0, (double)bytes / (double)factor,
                   names[unit]);
    return out;
}

struct short_text text_duration(int64_t duration_ms)
{
    static const struct {
        int64_t ms;
        char letter;
    } units[] = {{DAY_MS, 'd'}, {HOUR_MS, 'h'}, {MINUTE_MS, 'm'}, {SECOND_MS, 's'}};
    struct short_text out;
    size_t i = 0;

    while (i < COUNT_OF(units) && duration_ms < units[i].ms)
        i++;
    if (i == COUNT_OF(units)) {
        (void)snprintf(out.text, sizeof out.text, "%" PRId64 "ms", duration_ms);
        return out;
    }
    int64_t major = duration_ms / units[i].ms;
    uint8_t minor = (uint8_t)(i + 1 < COUNT_OF(units) ? duration_ms % units[i].ms / units[i + 1].ms : 0);
    if (minor > 0)
        (void)snprintf(out.text, sizeof out.text, "%" PRId64 "%c %u%c", major, units[i].letter, minor,
                       units[i + 1].letter);
    else
        (void)snprintf(out.text, sizeof out.text, "%" PRId64 "%c", major, units[i].letter);
    return out;
}
