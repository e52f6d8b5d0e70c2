/* tarn never calls setlocale, so the C library reads and writes English names here. */
#include "tarn/date.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "tarn/base/clock.h"

#define DATE_BYTES_MAX 64

static bool copy_date(struct slice text, char out[DATE_BYTES_MAX])
{
    if (text.size == 0 || text.size >= DATE_BYTES_MAX || memchr(text.data, 0, text.size))
        return false;
    memcpy(out, text.data, text.size);
    out[text.size] = 0;
    return true;
}

static bool fields_to_time(struct tm fields, int64_t *time_ms)
{
    long zone_offset = fields.tm_gmtoff;
    int day = fields.tm_mday;
    time_t seconds = timegm(&fields);

    /* timegm carries 30 February into March. */
    if (fields.tm_mday != day)
        return false;
    *time_ms = (seconds - zone_offset) * SECOND_MS;
    return true;
}

static bool parse_any(const char *date, const char *const *formats, int64_t *time_ms)
{
    for (; *formats; formats++) {
        struct tm fields = {0};
        const char *end = strptime(date, *formats, &fields);

        if (end && *end == 0)
            return fields_to_time(fields, time_ms);
    }
    return false;
}

bool date_parse_http(struct slice text, int64_t *time_ms)
{
    static const char *const formats[] = {"%a, %d %b %Y %T GMT", "%a, %d %b %Y %T UTC", "%a, %d %b %Y %T %z",
                                          "%a, %d-%b-%y %T GMT", "%a %b %d %T %Y",      NULL};
    char date[DATE_BYTES_MAX];

    return copy_date(text, date) && parse_any(date, formats, time_ms);
}

/* Cuts a fraction of a second out of `date`, and returns it. */
static int64_t take_fraction_ms(char *date)
{
    char *point = strchr(date, '.');
    int64_t fraction_ms = 0;

    if (!point || !isdigit((unsigned char)point[1]))
        return 0;

    const char *digit = point + 1;

    for (int64_t weight = 100; isdigit((unsigned char)*digit); digit++, weight /= 10)
        fraction_ms += (*digit - '0') * weight;
    memmove(point, digit, strlen(digit) + 1);
    return fraction_ms;
}

bool date_parse_iso(struct slice text, int64_t *time_ms)
{
    static const char *const formats[] = {"%Y-%m-%dT%T%z", NULL};
    char date[DATE_BYTES_MAX];

    if (!copy_date(text, date))
        return false;

    int64_t fraction_ms = take_fraction_ms(date);

    if (!parse_any(date, formats, time_ms))
        return false;
    *time_ms += fraction_ms;
    return true;
}

bool date_parse_compact(struct slice text, int64_t *time_ms)
{
    static const char *const formats[] = {"%Y%m%dT%H%M%SZ", NULL};
    char date[DATE_BYTES_MAX];

    return text.size == strlen("19941106T084937Z") && copy_date(text, date) &&
           parse_any(date, formats, time_ms);
}

static struct tm fields_of(int64_t time_ms)
{
    time_t seconds = time_ms / SECOND_MS;
    struct tm fields = {0};

    gmtime_r(&seconds, &fields);
    return fields;
}

struct short_text date_format_http(int64_t time_ms)
{
    struct tm fields = fields_of(time_ms);
    struct short_text out;

    return strftime(out.text, sizeof out.text, "%a, %d %b %Y %T GMT", &fields) > 0 ? out
                                                                                   : (struct short_text){""};
}

struct short_text date_format_iso(int64_t time_ms)
{
    struct tm fields = fields_of(time_ms);
    struct short_text out;

    return strftime(out.text, sizeof out.text, "%Y-%m-%dT%T.000Z", &fields) > 0 ? out
                                                                                : (struct short_text){""};
}

struct short_text date_format_compact(int64_t time_ms)
{
    struct tm fields = fields_of(time_ms);
    struct short_text out;

    return strftime(out.text, sizeof out.text, "%Y%m%dT%H%M%SZ", &fields) > 0 ? out : (struct short_text){""};
}

struct short_text date_format_precise(int64_t time_ms)
{
    struct short_text date = date_format_iso(time_ms);
    char *fraction = strchr(date.text, '.');

    if (fraction)
        (void)snprintf(fraction, sizeof ".000Z", ".%03uZ", (unsigned)((uint64_t)time_ms % 1000));
    return date;
}
