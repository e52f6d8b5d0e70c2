#include "server/command/config.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "tarn/base/ini.h"
#include "tarn/base/log.h"

/* "Inline_Max", "inline max", "--inline-max" and "TARN_INLINE_MAX" all give "inline-max". */
static struct slice plain_name(struct arena *arena, struct slice typed)
{
    char *text = arena_string(arena, typed);

    for (char *at = text; *at; at++)
        *at = *at == '_' || *at == ' ' ? '-' : (char)tolower((unsigned char)*at);
    text += strspn(text, "-");
    return slice_from(strncmp(text, "tarn-", 5) == 0 ? text + 5 : text);
}

static const char *variable_name(struct arena *arena, const char *name)
{
    char *text = arena_printf(arena, "TARN_%s", name);

    for (char *at = text; *at; at++)
        *at = *at == '-' ? '_' : (char)toupper((unsigned char)*at);
    return text;
}

/* Others use the prefix too: Kubernetes sets TARN_PORT for a service named tarn. So only a near miss is
 * fatal. */
static int judge_unknown_variable(struct option_set *set, struct slice variable, struct slice name,
                                  struct error *err)
{
    size_t distance;
    const char *nearest = variable_name(set->arena, options_nearest(set, name, &distance));

    if (distance <= (name.size > 5 ? 2 : 1))
        return error_set(err, ERR_INVALID, "unknown variable %.*s; did you mean %s?", SLICE_ARGS(variable),
                         nearest);
    log_warning("%.*s is not one of tarn's settings, and has no effect", SLICE_ARGS(variable));
    return 0;
}

int config_read_variables(struct option_set *set, struct error *err)
{
    for (char **entry = environ; *entry; entry++) {
        struct slice variable, value;

        slice_cut(slice_from(*entry), '=', &variable, &value);
        if (!slice_starts_with(variable, SLICE("TARN_")) || value.size == 0)
            continue;
        struct slice name = plain_name(set->arena, variable);
        int code = options_assign(set, SOURCE_VARIABLE, name, (const char *)value.data, err);
        if (code == ERR_NOT_FOUND)
            code = judge_unknown_variable(set, variable, name, err);
        else if (code < 0)
            error_wrap(err, "%.*s", SLICE_ARGS(variable));
        if (code < 0)
            return code;
    }
    return 0;
}

static int take_entry(void *context, const struct ini_entry *entry, struct error *err)
{
    struct option_set *set = context;
    struct slice name = plain_name(set->arena, entry->name);
    size_t distance;

    if (entry->section.size > 0 && !slice_is_nocase(entry->section, "server") &&
        !slice_is_nocase(entry->section, "tarn"))
        return error_set(err, ERR_INVALID,
                         "unknown section [%.*s]; settings go under [server], or under none",
                         SLICE_ARGS(entry->section));
    if (slice_is(name, "config"))
        return error_set(err, ERR_INVALID, "one config file cannot name another");

    int code = options_assign(set, SOURCE_FILE, name, arena_string(set->arena, entry->value), err);
    if (code == ERR_NOT_FOUND)
        return error_set(err, ERR_INVALID, "unknown setting '%.*s'; did you mean '%s'?",
                         SLICE_ARGS(entry->name), options_nearest(set, name, &distance));
    return code < 0 ? error_wrap(err, "%.*s", SLICE_ARGS(entry->name)) : 0;
}

int config_read_file(struct option_set *set, const char *path, struct error *err)
{
    return ini_read_file(path, take_entry, set, err);
}
