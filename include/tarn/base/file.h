/* file.h - small text files that people write: settings, secrets, profiles. */
#ifndef TARN_BASE_FILE_H
#define TARN_BASE_FILE_H

#include "tarn/base/buffer.h"
#include "tarn/base/error.h"

/* Appends the text with no byte order mark and with "\n" ending each line, and converts UTF-16 to UTF-8.
 * No-break spaces, which come with text pasted from a web page, become spaces.
 * ERR_NOT_FOUND if there is no such file. Errors name the path. */
int file_read_text(const char *path, size_t bytes_max, struct buffer *out, struct error *err) MUST_CHECK;

#endif
