#include "tools/cli/output.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define LINE_BYTES_MAX (16 * KIB)

struct table_row {
    struct slice cells[TABLE_COLUMNS_MAX];
    size_t count;
};

void output_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(10));
    putchar('\n');
}

void output_line(const char *format, ...)
{
    char text[LINE_BYTES_MAX];
    SCOPED(buffer) line = {0};
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_add_printable(&line, slice_from(text));
    puts(buffer_string(&line));
}

struct short_text output_size_of(const json_t *object, const char *name)
{
    return text_size((uint64_t)json_integer_of(object, name));
}

const char *output_tolerance(struct arena *arena, const json_t *tolerance)
{
    static const char *const kinds[][2] = {
        {"racks", "rack"}, {"nodes", "node"}, {"drives", "drive"}, {"stores", "store"}};
    SCOPED(buffer) text = {0};

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        int64_t count = json_integer_of(tolerance, kinds[i][0]);

        if (count > 0)
            buffer_printf(&text, "%s%" PRId64 " %s", text.size > 0 ? ", or " : "", count,
                          kinds[i][count == 1]);
    }
    if (text.size > 0 && json_integer_of(tolerance, "stores") <= 0)
        buffer_add_string(&text, ", but no store");
    return text.size > 0 ? arena_string(arena, buffer_slice(&text)) : "nothing";
}

void table_add(struct table *table, const char *format, ...)
{
    char text[LINE_BYTES_MAX];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct table_row *row = ARENA_PUSH(&table->arena, &table->rows);
    struct slice rest = arena_copy(&table->arena, slice_from(text));
    while (row->count < TABLE_COLUMNS_MAX && slice_next_piece(&rest, '\t', &row->cells[row->count]))
        row->count++;
}

const char *table_text(struct table *table, const char *text)
{
    SCOPED(buffer) printable = {0};

    text_add_printable(&printable, slice_from(text));
    return arena_string(&table->arena, buffer_slice(&printable));
}

static size_t characters_in(struct slice text)
{
    size_t count = 0;

    for (size_t i = 0; i < text.size; i++)
        count += (text.data[i] & 0xc0) != 0x80;
    return count;
}

void table_print(const struct table *table)
{
    size_t widths[TABLE_COLUMNS_MAX] = {0};

    for (size_t i = 0; i < table->rows.count; i++)
        for (size_t column = 0; column < table->rows.items[i].count; column++)
            widths[column] = MAX(widths[column], characters_in(table->rows.items[i].cells[column]));
    for (size_t i = 0; i < table->rows.count; i++) {
        const struct table_row *row = &table->rows.items[i];

        for (size_t column = 0; column < row->count; column++) {
            size_t gap = column + 1 < row->count ? widths[column] - characters_in(row->cells[column]) + 2 : 0;

            printf("%.*s%*s", SLICE_ARGS(row->cells[column]), (int)gap, "");
        }
        putchar('\n');
    }
}

void table_release(struct table *table)
{
    arena_release(&table->arena);
}
