/* output.h - what commands print. Users' text is escaped, so it cannot drive the terminal. */
#ifndef TOOLS_CLI_OUTPUT_H
#define TOOLS_CLI_OUTPUT_H

#include "tarn/base/json.h"
#include "tarn/base/memory.h"
#include "tarn/base/text.h"

void output_json(const json_t *value);
/* One line. */
void output_line(const char *format, ...) PRINTF_LIKE(1, 2);

/* A size that is a member of a JSON object. */
struct short_text output_size_of(const json_t *object, const char *name);
/* "1 node, or 4 drives, or 1 store", or "2 drives, but no store". */
const char *output_tolerance(struct arena *arena, const json_t *tolerance);

#define TABLE_COLUMNS_MAX 12

/* Zero-initialise it. */
struct table {
    struct arena arena;
    VECTOR(struct table_row) rows;
};

/* Tabs in `format` separate the cells; those in the arguments would too, so pass users' text through
 * table_text. */
void table_add(struct table *table, const char *format, ...) PRINTF_LIKE(2, 3);
const char *table_text(struct table *table, const char *text);
void table_print(const struct table *table);
void table_release(struct table *table);

#endif
