#include <stdarg.h>
#include <stdio.h>

#include "tools/doctor/checks.h"

#define DETAIL_BYTES_MAX 1024

PRINTF_LIKE(4, 0)
static void report(struct topic topic, enum verdict verdict, const char *fix, const char *format,
                   va_list arguments)
{
    struct arena *arena = &topic.checkup->arena;
    char detail[DETAIL_BYTES_MAX];

    (void)vsnprintf(detail, sizeof detail, format, arguments);
    *ARENA_PUSH(arena, &topic.checkup->list) = (struct finding){
        .verdict = verdict,
        .check = topic.check,
        .subject = arena_string(arena, slice_from(topic.subject)),
        .detail = arena_string(arena, slice_from(detail)),
        .fix = fix ? arena_string(arena, slice_from(fix)) : NULL,
    };
}

void report_ok(struct topic topic, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report(topic, VERDICT_OK, NULL, format, arguments);
    va_end(arguments);
}

void report_warning(struct topic topic, const char *fix, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report(topic, VERDICT_WARNING, fix, format, arguments);
    va_end(arguments);
}

void report_failure(struct topic topic, const char *fix, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report(topic, VERDICT_FAILURE, fix, format, arguments);
    va_end(arguments);
}

void checkup_release(struct checkup *checkup)
{
    arena_release(&checkup->arena);
}

void doctor_examine(const struct doctor_options *options, struct checkup *out)
{
    check_folders(options->cluster, out);
    check_host(options, out);
    check_certificates(options, out);
    check_network(options, out);
}
