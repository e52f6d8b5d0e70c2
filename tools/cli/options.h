/* options.h - a command's options, declared as data. One table drives flags, variables, the file and --help.
 */
#ifndef TOOLS_CLI_OPTIONS_H
#define TOOLS_CLI_OPTIONS_H

#include <stddef.h>
#include <stdio.h>

#include "tarn/base/error.h"
#include "tarn/base/memory.h"

struct text_list {
    const char **items;
    size_t count, capacity;
};

/* Reads `text` into a field of the command's struct. The text lasts as long as the arena. */
typedef int option_parser(const char *text, void *field, struct arena *arena, struct error *err);

option_parser option_switch;   /* bool */
option_parser option_text;     /* const char *, not empty */
option_parser option_list;     /* struct text_list; takes one item */
option_parser option_number;   /* uint64_t */
option_parser option_size;     /* uint64_t bytes */
option_parser option_duration; /* int64_t milliseconds */

enum option_traits {
    OPTION_REPEATS = 1,
    OPTION_COMMAS = 2, /* as a flag too, commas separate its items */
    /* Never a flag, which any user could read in ps. NAME-file gives a file that holds it. */
    OPTION_SECRET = 4,
    OPTION_NO_FLAG = 8,
};

/* A table ends with a NULL name. */
struct option {
    const char *name;       /* without dashes */
    const char *value_name; /* NULL for a switch */
    option_parser *parse;
    size_t offset;
    const char *help;
    unsigned traits;
};

/* A table, and the struct that it fills. */
struct option_group {
    const struct option *options;
    void *values;
};

/* A place that settings come from. Once one has set an option, a later one cannot. */
enum option_source {
    SOURCE_NONE,
    SOURCE_FLAG,
    SOURCE_VARIABLE,
    SOURCE_FILE
};

#define OPTIONS_MAX 96

/* Set `groups` and `arena`, and zero the rest. */
struct option_set {
    struct option_group groups[3];
    struct arena *arena;
    enum option_source sources[OPTIONS_MAX];
    struct text_list arguments; /* what was not an option */
    bool wants_help;
};

/* ERR_NOT_FOUND for an unknown name, with no message: options_nearest helps to write one. `name` is in lower
 * case, with dashes. `text` is NULL for a switch that was given bare. */
int options_assign(struct option_set *set, enum option_source source, struct slice name, const char *text,
                   struct error *err) MUST_CHECK;
bool options_given(const struct option_set *set, const char *name);
/* The known name that is most like `name`, and how many edits away it is. */
const char *options_nearest(const struct option_set *set, struct slice name, size_t *distance);
/* "--name value", "--name=value", and "--" before arguments that start with a dash. */
int options_parse_flags(struct option_set *set, int count, char **words, struct error *err) MUST_CHECK;
void options_print_help(const struct option_set *set, FILE *out);

#endif
