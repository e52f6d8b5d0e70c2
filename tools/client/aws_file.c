#include "tools/client/aws_file.h"

#include <ctype.h>
#include <string.h>

#include "tarn/base/file.h"

#define FILE_BYTES_MAX (16 * MIB)
#define VALUE_BYTES_MAX (16 * KIB) /* of one that goes on over several lines */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct reading {
    struct arena *arena;
    struct aws_file *file;
    size_t line;
    /* Of the last setting that is not nested. Lines that are indented further belong to it. */
    size_t indent;
    const char *parent; /* its name, if it has no value */
};

static bool starts_setting(const char *text)
{
    size_t name_size = strspn(text, NAME_CHARACTERS);
    char after = text[name_size + strspn(text + name_size, " \t")];

    return name_size > 0 && (after == '=' || after == ':');
}

static int take_line(struct reading *reading, const char *text, size_t indent, struct error *err)
{
    struct aws_file *file = reading->file;
    struct aws_section *section =
        file->sections.count ? &file->sections.items[file->sections.count - 1] : NULL;
    const char *bracket = text[0] == '[' ? strrchr(text, ']') : NULL;
    bool is_deeper = section && section->settings.count > 0 && indent > reading->indent;
    size_t name_size = strcspn(text, "=:");

    if (bracket) {
        ARENA_PUSH(reading->arena, &file->sections)->title =
            arena_string(reading->arena, slice_trim(slice_of(text + 1, (size_t)(bracket - text - 1))));
        return 0;
    }
    /* A setting that is indented by accident stays a setting, where aws-cli would join it to the last value.
     */
    if (is_deeper && !reading->parent && !starts_setting(text)) {
        struct aws_setting *last = &section->settings.items[section->settings.count - 1];

        if (strlen(last->value) > VALUE_BYTES_MAX)
            return error_set(err, ERR_TOO_LARGE, "a value goes on for too many lines");
        last->value = arena_printf(reading->arena, "%s\n%s", last->value, text);
        return 0;
    }
    if (name_size == 0 || !text[name_size])
        return error_set(err, ERR_INVALID, "expected 'name = value', '[section]' or a comment after '#'");
    if (!section)
        return error_set(err, ERR_INVALID,
                         "a setting must come after a section's title, such as '[default]'");

    char *name = arena_string(reading->arena, slice_trim(slice_of(text, name_size)));
    const char *value = arena_string(reading->arena, slice_trim(slice_from(text + name_size + 1)));
    bool is_nested = is_deeper && reading->parent;
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    *ARENA_PUSH(reading->arena, &section->settings) =
        (struct aws_setting){name, is_nested ? reading->parent : "", value, reading->line};
    if (!is_nested) {
        reading->indent = indent;
        reading->parent = value[0] && value[0] != '#' && value[0] != ';' ? NULL : name;
    }
    return 0;
}

int aws_file_read(const char *path, struct arena *arena, struct aws_file *out, struct error *err)
{
    SCOPED(buffer) text = {0};
    struct reading reading = {.arena = arena, .file = out};
    struct slice line;

    *out = (struct aws_file){.path = path};
    if (file_read_text(path, FILE_BYTES_MAX, &text, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    for (struct slice rest = buffer_slice(&text); slice_next_piece(&rest, '\n', &line);) {
        struct slice words = slice_trim(line);

        reading.line++;
        if (words.size == 0 || words.data[0] == '#' || words.data[0] == ';')
            continue;
        /* The line is not quoted: it may hold a secret. */
        if (take_line(&reading, arena_string(arena, words), (size_t)(words.data - line.data), err) < 0)
            return error_wrap(err, "%s, line %zu", path, reading.line);
    }
    return 0;
}

char **aws_split_words(const char *text, struct arena *arena)
{
    VECTOR(char *) words = {0};
    char *out = arena_zeroed(arena, strlen(text) + 1, 1);

    while (*(text += strspn(text, " \t\n"))) {
        char quote = '\0';

        *ARENA_PUSH(arena, &words) = out;
        for (; *text && (quote || !strchr(" \t\n", *text)); text++)
            if (*text == quote)
                quote = '\0';
            else if (!quote && (*text == '"' || *text == '\''))
                quote = *text;
            else if (*text == '\\' && text[1] && (!quote || (quote == '"' && strchr("\"\\", text[1]))))
                *out++ = *++text;
            else
                *out++ = *text;
        if (quote)
            return NULL;
        out++;
    }
    *ARENA_PUSH(arena, &words) = NULL;
    return words.items;
}
