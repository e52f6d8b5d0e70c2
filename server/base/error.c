#include "tarn/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Formats aside first: an argument may be the message that is being replaced. */
static PRINTF_LIKE(2, 0) void set_message(struct error *err, const char *format, va_list arguments,
                                          const char *cause)
{
    char text[ERROR_MESSAGE_BYTES];
    int length = vsnprintf(text, sizeof text, format, arguments);

    if (length < 0)
        text[0] = '\0';
    else if (cause && (size_t)length < sizeof text)
        (void)snprintf(text + length, sizeof text - (size_t)length, ": %.*s", ERROR_MESSAGE_BYTES - 3, cause);
    memcpy(err->message, text, strlen(text) + 1);
}

int error_set(struct error *err, int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_message(err, format, arguments, NULL);
    va_end(arguments);
    err->reason = 0;
    return err->code = code;
}

int error_set_reason(struct error *err, int code, int reason, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_message(err, format, arguments, NULL);
    va_end(arguments);
    err->reason = reason;
    return err->code = code;
}

int error_set_errno(struct error *err, int errnum, const char *format, ...)
{
    char cause[128];
    va_list arguments;

    va_start(arguments, format);
    set_message(err, format, arguments, strerror_r(errnum, cause, sizeof cause));
    va_end(arguments);
    err->reason = 0;
    if (errnum == ENOSPC || errnum == EDQUOT)
        return err->code = ERR_NO_SPACE;
    return err->code = errnum == ENOENT ? ERR_NOT_FOUND : ERR_IO;
}

int error_wrap(struct error *err, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_message(err, format, arguments, err->message);
    va_end(arguments);
    return err->code;
}
