/* ini.h - INI files as people type them, through inih. Not thread-safe: inih's settings are global. */
#ifndef TARN_BASE_INI_H
#define TARN_BASE_INI_H

#include "tarn/base/error.h"
#include "tarn/base/slice.h"

/* Without the quotes that enclose all of it, or else without the comment that follows it. */
struct slice ini_plain_value(struct slice text);

/* The value is plain. */
struct ini_entry {
    struct slice section, name, value;
};

/* Stops at the first error, and prefixes it with the path and line. ERR_NOT_FOUND if there is no such file.
 */
int ini_read_file(const char *path,
                  int (*take)(void *context, const struct ini_entry *entry, struct error *err), void *context,
                  struct error *err) MUST_CHECK;

#endif
