/* scope.h - compiler attributes and the smallest helpers. */
#ifndef TARN_BASE_SCOPE_H
#define TARN_BASE_SCOPE_H

/* `SCOPED(buffer) text = {0};` calls buffer_release(&text) on any return. Never `goto` past one. */
#define SCOPED(type) __attribute__((cleanup(type##_release))) struct type

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Both evaluate an argument twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define KIB 1024ULL
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define TIB (1024 * GIB)

#endif
