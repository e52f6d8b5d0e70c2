#include "tarn/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "tarn/base/clock.h"
#include "tarn/base/text.h"

static const char *const names[] = {"debug", "info", "warning", "error"};
static _Atomic enum log_level least_level = LOG_LEVEL_INFO;

int log_parse_level(struct slice name, enum log_level *out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (slice_is_nocase(name, names[i])) {
            *out = (enum log_level)i;
            return 0;
        }
    return error_set(err, ERR_INVALID, "'%.*s' is not debug, info, warning or error", SLICE_ARGS(name));
}

void log_set_level(enum log_level level)
{
    least_level = level;
}

void log_write(enum log_level level, const char *format, ...)
{
    char message[2 * KIB], stamp[32];
    va_list arguments;
    struct tm utc;

    if (level < least_level)
        return;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    int64_t now_ms = clock_wall_ms();
    time_t seconds = now_ms / SECOND_MS;
    (void)strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &utc));

    SCOPED(buffer) line = {0};
    buffer_printf(&line, "%s.%03dZ %s: ", stamp, (int)(now_ms % SECOND_MS), names[level]);
    text_add_printable(&line, slice_from(message));
    buffer_add_byte(&line, '\n');
    (void)fwrite(line.data, 1, line.size, stderr);
}
