#include "tools/cli/options.h"

#include <assert.h>
#include <string.h>

#include "tarn/base/file.h"
#include "tarn/base/text.h"

#define SECRET_FILE_BYTES_MAX (4 * KIB)
#define FILE_SUFFIX "-file"

int option_switch(const char *text, void *field, struct arena *arena, struct error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};

    (void)arena;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (slice_is_nocase(slice_from(text ? text : "true"), words[i])) {
            *(bool *)field = i % 2;
            return 0;
        }
    return error_set(err, ERR_INVALID, "'%s' is neither true nor false", text);
}

int option_text(const char *text, void *field, struct arena *arena, struct error *err)
{
    (void)arena;
    if (!text[0])
        return error_set(err, ERR_INVALID, "the value is empty");
    *(const char **)field = text;
    return 0;
}

int option_list(const char *text, void *field, struct arena *arena, struct error *err)
{
    struct text_list *list = field;

    return option_text(text, ARENA_PUSH(arena, list), arena, err);
}

int option_number(const char *text, void *field, struct arena *arena, struct error *err)
{
    (void)arena;
    if (!text_parse_u64(slice_trim(slice_from(text)), field))
        return error_set(err, ERR_INVALID, "'%s' is not a whole number", text);
    return 0;
}

int option_size(const char *text, void *field, struct arena *arena, struct error *err)
{
    (void)arena;
    return text_parse_size(slice_from(text), field, err);
}

int option_duration(const char *text, void *field, struct arena *arena, struct error *err)
{
    (void)arena;
    return text_parse_duration(slice_from(text), field, err);
}

/* One option of a set, in a walk over all its groups. Start from zeroes. */
struct option_cursor {
    const struct option *option;
    size_t group, index;
};

static bool next_option(const struct option_set *set, struct option_cursor *at)
{
    if (at->option) {
        at->option++;
        at->index++;
    } else {
        at->option = set->groups[0].options;
    }
    while (at->option && !at->option->name)
        at->option = ++at->group < COUNT_OF(set->groups) ? set->groups[at->group].options : NULL;
    assert(at->index < OPTIONS_MAX);
    return at->option != NULL;
}

static bool names_secret_file(const struct option *option, struct slice name)
{
    return (option->traits & OPTION_SECRET) && slice_ends_with(name, SLICE(FILE_SUFFIX)) &&
           slice_is(slice_take(name, name.size - SLICE(FILE_SUFFIX).size), option->name);
}

static bool find_option(const struct option_set *set, struct slice name, struct option_cursor *at)
{
    for (*at = (struct option_cursor){0}; next_option(set, at);)
        if (slice_is(name, at->option->name) || names_secret_file(at->option, name))
            return true;
    return false;
}

static int read_secret(const char *path, struct arena *arena, const char **secret, struct error *err)
{
    SCOPED(buffer) content = {0};

    if (file_read_text(path, SECRET_FILE_BYTES_MAX, &content, err) < 0)
        return err->code = ERR_INVALID;
    struct slice text = slice_trim(buffer_slice(&content));
    if (text.size == 0 || memchr(text.data, '\n', text.size))
        return error_set(err, ERR_INVALID, "'%s' must hold the secret alone, on one line", path);
    *secret = arena_string(arena, text);
    return 0;
}

static int parse_items(const struct option *option, const char *text, void *field, struct arena *arena,
                       struct error *err)
{
    struct slice item;

    for (struct slice rest = slice_from(text); slice_next_piece(&rest, ',', &item);) {
        item = slice_trim(item);
        if (item.size == 0)
            continue;
        if (strchr("\"'", item.data[0]) || slice_starts_with(item, SLICE("“")) ||
            slice_starts_with(item, SLICE("‘")))
            return error_set(err, ERR_INVALID, "the items of a list take no quotes, and %.*s has them",
                             SLICE_ARGS(item));
        if (option->parse(arena_string(arena, item), field, arena, err) < 0)
            return err->code;
    }
    return 0;
}

int options_assign(struct option_set *set, enum option_source source, struct slice name, const char *text,
                   struct error *err)
{
    struct option_cursor at;

    if (!find_option(set, name, &at))
        return err->code = ERR_NOT_FOUND;
    const struct option *option = at.option;
    void *field = (char *)set->groups[at.group].values + option->offset;
    bool repeats = option->traits & OPTION_REPEATS;

    if (set->sources[at.index] != SOURCE_NONE && set->sources[at.index] != source)
        return 0;
    if (set->sources[at.index] == source && !repeats)
        return error_set(err, ERR_INVALID, "it is given twice%s",
                         option->traits & OPTION_SECRET ? ", or both as a value and as a file" : "");
    set->sources[at.index] = source;
    if (names_secret_file(option, name) && read_secret(text, set->arena, &text, err) < 0)
        return err->code;
    if (repeats && (source != SOURCE_FLAG || (option->traits & OPTION_COMMAS)))
        return parse_items(option, text, field, set->arena, err);
    return option->parse(text, field, set->arena, err);
}

bool options_given(const struct option_set *set, const char *name)
{
    struct option_cursor at;

    return find_option(set, slice_from(name), &at) && set->sources[at.index] != SOURCE_NONE;
}

const char *options_nearest(const struct option_set *set, struct slice name, size_t *distance)
{
    const char *nearest = "help";

    *distance = SIZE_MAX;
    for (struct option_cursor at = {0}; next_option(set, &at);) {
        bool as_file = (at.option->traits & OPTION_SECRET) && name.size > strlen(at.option->name) + 2;
        const char *known =
            as_file ? arena_printf(set->arena, "%s" FILE_SUFFIX, at.option->name) : at.option->name;
        size_t edits = text_distance(name, slice_from(known));

        if (edits < *distance) {
            *distance = edits;
            nearest = known;
        }
    }
    return nearest;
}

/* Returns how many of the following words it used. */
static int parse_flag(struct option_set *set, const char *word, const char *following, struct error *err)
{
    struct slice name, value;
    struct option_cursor at;
    size_t distance;

    slice_cut(slice_from(word + (word[1] == '-' ? 2 : 1)), '=', &name, &value);
    if (word[1] != '-' || !find_option(set, name, &at) || (at.option->traits & OPTION_NO_FLAG))
        return error_set(err, ERR_INVALID, "unknown option '%.*s'; did you mean --%s?",
                         (int)strcspn(word, "="), word, options_nearest(set, name, &distance));
    if ((at.option->traits & OPTION_SECRET) && !names_secret_file(at.option, name))
        return error_set(err, ERR_INVALID,
                         "--%s would show in the list of processes; use --%s" FILE_SUFFIX " or the variable",
                         at.option->name, at.option->name);

    bool takes_following = at.option->value_name && !value.data;
    if (takes_following && (!following || strncmp(following, "--", 2) == 0))
        return error_set(err, ERR_INVALID, "--%.*s needs a value: %s", SLICE_ARGS(name),
                         at.option->value_name);
    if (options_assign(set, SOURCE_FLAG, name, takes_following ? following : (const char *)value.data, err) <
        0)
        return error_wrap(err, "--%.*s", SLICE_ARGS(name));
    return takes_following;
}

int options_parse_flags(struct option_set *set, int count, char **words, struct error *err)
{
    bool only_arguments = false;

    for (int i = 0; i < count; i++) {
        const char *word = words[i];

        if (only_arguments || word[0] != '-' || word[1] == '\0') {
            *ARENA_PUSH(set->arena, &set->arguments) = word;
        } else if (strcmp(word, "--") == 0) {
            only_arguments = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            set->wants_help = true;
            return 0;
        } else {
            int used = parse_flag(set, word, i + 1 < count ? words[i + 1] : NULL, err);
            if (used < 0)
                return used;
            i += used;
        }
    }
    return 0;
}

void options_print_help(const struct option_set *set, FILE *out)
{
    for (struct option_cursor at = {0}; next_option(set, &at);) {
        const struct option *option = at.option;

        if (option->traits & OPTION_NO_FLAG)
            continue;
        const char *form = arena_printf(set->arena, "--%s%s %s", option->name,
                                        option->traits & OPTION_SECRET ? FILE_SUFFIX : "",
                                        option->value_name ? option->value_name : "");
        (void)fprintf(out, "  %-28s %s\n", form, option->help);
    }
}
