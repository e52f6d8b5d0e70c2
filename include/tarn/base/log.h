/* log.h - one line per event on standard error. Thread-safe. Users' text cannot break a line or forge one. */
#ifndef TARN_BASE_LOG_H
#define TARN_BASE_LOG_H

#include "tarn/base/error.h"
#include "tarn/base/slice.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR
};

int log_parse_level(struct slice name, enum log_level *out, struct error *err) MUST_CHECK;
void log_set_level(enum log_level level);
/* Lines are cut at 2 KiB. */
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)

#endif
