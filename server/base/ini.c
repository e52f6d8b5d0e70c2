#include "tarn/base/ini.h"

#include <ini.h>
#include <string.h>

#include "tarn/base/file.h"

#define FILE_BYTES_MAX (256 * KIB)

struct reading {
    struct slice rest;
    int (*take)(void *context, const struct ini_entry *entry, struct error *err);
    void *context;
    struct error *err;
    bool refused;
};

/* inih's room holds the whole file, so no line is cut. */
static char *next_line(char *room, int size, void *context)
{
    struct reading *reading = context;
    struct slice line;

    if (!slice_next_piece(&reading->rest, '\n', &line))
        return NULL;
    line = slice_take(line, (size_t)size - 1);
    memcpy(room, line.data, line.size);
    room[line.size] = '\0';
    return room;
}

static struct slice without_comment(struct slice text)
{
    for (size_t i = 1; i < text.size; i++)
        if (strchr("#;", text.data[i]) && strchr(" \t", text.data[i - 1]))
            return slice_trim(slice_take(text, i));
    return text;
}

struct slice ini_plain_value(struct slice text)
{
    static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};

    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        struct slice open = slice_from(quotes[i][0]), close = slice_from(quotes[i][1]);
        struct slice inner = slice_skip(text, open.size);
        size_t end;

        if (!slice_starts_with(text, open) || !slice_find(inner, close, &end))
            continue;
        struct slice after = slice_trim(slice_skip(inner, end + close.size));
        if (after.size == 0 || strchr("#;", after.data[0]))
            return slice_take(inner, end);
    }
    return without_comment(text);
}

static int on_entry(void *context, const char *section, const char *name, const char *value)
{
    struct reading *reading = context;
    struct ini_entry entry = {
        .section = slice_trim(slice_from(section)),
        .name = slice_from(name),
        .value = ini_plain_value(slice_from(value)),
    };

    reading->refused = reading->take(reading->context, &entry, reading->err) < 0;
    return !reading->refused;
}

int ini_read_file(const char *path,
                  int (*take)(void *context, const struct ini_entry *entry, struct error *err), void *context,
                  struct error *err)
{
    SCOPED(buffer) text = {0};

    if (file_read_text(path, FILE_BYTES_MAX, &text, err) < 0)
        return err->code;
    struct reading reading = {.rest = buffer_slice(&text), .take = take, .context = context, .err = err};

    ini_allow_multiline = false; /* an indented setting is a setting */
    ini_allow_inline_comments = false;
    ini_stop_on_first_error = true;
    ini_max_line = (int)text.size + 3;
    int line = ini_parse_stream(next_line, &reading, on_entry, &reading);
    if (line == 0)
        return 0;
    /* The line is not quoted: it may hold a secret. */
    if (!reading.refused)
        error_set(err, ERR_INVALID, "expected 'name = value', '[section]' or a comment after '#'");
    return error_wrap(err, "%s, line %d", path, line);
}
