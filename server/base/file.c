#include "tarn/base/file.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <string.h>

#include "tarn/base/text.h"

#define NO_BREAK_SPACE "\xc2\xa0"

static int read_bytes(const char *path, size_t bytes_max, struct buffer *out, struct error *err)
{
    FILE *file = fopen(path, "re");

    if (!file)
        return error_set_errno(err, errno, "cannot open '%s'", path);
    out->size = fread(buffer_reserve(out, bytes_max + 1), 1, bytes_max + 1, file);
    int failure = ferror(file) ? errno : 0;
    (void)fclose(file);
    if (failure)
        return error_set_errno(err, failure, "cannot read '%s'", path);
    if (out->size > bytes_max)
        return error_set(err, ERR_TOO_LARGE, "'%s' is larger than %s", path, text_size(bytes_max).text);
    return 0;
}

static bool convert_utf16(struct buffer *text)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    struct buffer converted = {0};
    size_t unread = text->size, room = 2 * text->size;
    char *from = (char *)text->data, *to = (char *)buffer_reserve(&converted, room);

    if ((intptr_t)converter != -1) {
        iconv(converter, &from, &unread, &to, &room);
        iconv_close(converter);
    }
    converted.size = 2 * text->size - room;
    buffer_release(text);
    *text = converted;
    return unread == 0;
}

int file_read_text(const char *path, size_t bytes_max, struct buffer *out, struct error *err)
{
    SCOPED(buffer) raw = {0};

    if (read_bytes(path, bytes_max, &raw, err) < 0)
        return err->code;
    bool is_utf16 = slice_starts_with(buffer_slice(&raw), SLICE("\xff\xfe")) ||
                    slice_starts_with(buffer_slice(&raw), SLICE("\xfe\xff"));
    if ((is_utf16 && !convert_utf16(&raw)) || memchr(raw.data, '\0', raw.size))
        return error_set(err, ERR_INVALID, "'%s' is not text; save it as UTF-8", path);

    struct slice text = buffer_slice(&raw);
    if (slice_starts_with(text, SLICE("\xef\xbb\xbf")))
        text = slice_skip(text, 3);
    for (size_t i = 0; i < text.size; i++)
        if (slice_starts_with(slice_skip(text, i), SLICE(NO_BREAK_SPACE))) {
            buffer_add_byte(out, ' ');
            i += SLICE(NO_BREAK_SPACE).size - 1;
        } else if (text.data[i] != '\r') {
            buffer_add_byte(out, text.data[i]);
        } else if (i + 1 == text.size || text.data[i + 1] != '\n') {
            buffer_add_byte(out, '\n');
        }
    return 0;
}
