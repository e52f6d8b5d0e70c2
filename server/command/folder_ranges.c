#include "server/command/folder_ranges.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "tarn/base/log.h"
#include "tarn/base/text.h"

#define RANGES_MAX 4 /* in one path */

struct range {
    struct slice before; /* the text since the range before it */
    uint64_t first, last;
    int digits; /* zeros pad each number to this width */
    bool of_letters;
};

struct pattern {
    struct range ranges[RANGES_MAX];
    size_t count;
    struct slice tail;
};

static bool are_letters(struct slice from, struct slice to)
{
    return from.size == 1 && to.size == 1 &&
           ((islower(from.data[0]) && islower(to.data[0])) || (isupper(from.data[0]) && isupper(to.data[0])));
}

static bool is_padded(struct slice number)
{
    return number.size > 1 && number.data[0] == '0';
}

/* What stands between the braces. Shells write two dots, and MinIO three. */
static bool parse_range(struct slice text, struct range *range)
{
    size_t dots;

    if (!slice_find(text, SLICE(".."), &dots))
        return false;
    struct slice from = slice_take(text, dots), to = slice_skip(text, dots + 2);
    if (slice_starts_with(to, SLICE(".")))
        to = slice_skip(to, 1);
    range->of_letters = are_letters(from, to);
    if (range->of_letters) {
        range->first = from.data[0];
        range->last = to.data[0];
    } else if (!text_parse_u64(from, &range->first) || !text_parse_u64(to, &range->last)) {
        return false;
    }
    range->digits = is_padded(from) || is_padded(to) ? (int)MAX(from.size, to.size) : 0;
    return range->first <= range->last;
}

static bool parse_pattern(const char *path, struct pattern *out)
{
    for (const char *open; (open = strpbrk(path, "{}"));) {
        const char *close = strchr(open, '}');

        if (*open != '{' || !close || out->count == RANGES_MAX)
            return false;
        struct range *range = &out->ranges[out->count++];
        range->before = slice_of(path, (size_t)(open - path));
        if (!parse_range(slice_of(open + 1, (size_t)(close - open - 1)), range))
            return false;
        path = close + 1;
    }
    out->tail = slice_from(path);
    return true;
}

/* Appends each path that starts with `start`, and goes on with the ranges from `index`. False if there is no
 * room for all. */
static bool add_paths(const struct pattern *pattern, size_t index, const char *start, struct text_list *out,
                      size_t count_max, struct arena *arena)
{
    if (index == pattern->count) {
        *ARENA_PUSH(arena, out) = arena_printf(arena, "%s%.*s", start, SLICE_ARGS(pattern->tail));
        return out->count <= count_max;
    }
    const struct range *range = &pattern->ranges[index];
    for (uint64_t value = range->first;; value++) {
        const char *item = range->of_letters ? arena_printf(arena, "%c", (char)value)
                                             : arena_printf(arena, "%0*" PRIu64, range->digits, value);
        const char *longer = arena_printf(arena, "%s%.*s%s", start, SLICE_ARGS(range->before), item);

        if (!add_paths(pattern, index + 1, longer, out, count_max, arena))
            return false;
        if (value == range->last)
            return true;
    }
}

static bool is_missing(const char *path)
{
    return access(path, F_OK) < 0 && (errno == ENOENT || errno == ENAMETOOLONG);
}

static bool is_empty_folder(const char *path)
{
    DIR *folder = opendir(path);
    bool empty = folder != NULL;

    for (const struct dirent *entry; empty && (entry = readdir(folder));)
        empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
                strcmp(entry->d_name, "lost+found") == 0;
    if (folder)
        closedir(folder);
    return empty;
}

/* Data may lie in a folder of this very name, so the path counts as a pattern only if there is none. */
static int read_pattern(const char *path, struct pattern *out, struct error *err)
{
    if (strlen(path) >= PATH_MAX)
        return error_set(err, ERR_INVALID, "a path may have at most %d bytes", PATH_MAX - 1);
    const char *name = strrchr(path, '/');
    if (strpbrk(name ? name : path, "*?[$") && is_missing(path))
        return error_set(err, ERR_INVALID,
                         "there is no folder '%s', and tarn expands no wildcards or variables: name each "
                         "folder, or write a range such as {1..6}",
                         path);
    bool understood = parse_pattern(path, out);
    if (understood && out->count == 0)
        return 0;
    if (is_missing(path))
        return understood ? 0
                          : error_set(err, ERR_INVALID,
                                      "cannot understand the braces in '%s': a path takes up to %d rising "
                                      "ranges, such as {1..6}, {01...12} or {a..f}, and no lists",
                                      path, RANGES_MAX);
    if (understood && is_empty_folder(path))
        return error_set(err, ERR_INVALID,
                         "'%s' is a range, and also the name of an empty folder: remove that folder if you "
                         "mean the range, or mount its disk",
                         path);
    if (understood)
        log_warning("'%s' is taken as ONE folder, since one of that very name exists: to use the range, add "
                    "its folders, remove this one from the node, and delete it",
                    path);
    *out = (struct pattern){.tail = slice_from(path)};
    return 0;
}

int folder_ranges_expand(struct text_list *paths, size_t count_max, struct arena *arena, struct error *err)
{
    struct text_list expanded = {0};

    for (size_t i = 0; i < paths->count; i++) {
        struct pattern pattern = {0};

        if (read_pattern(paths->items[i], &pattern, err) < 0)
            return err->code;
        if (!add_paths(&pattern, 0, "", &expanded, count_max, arena))
            return error_set(err, ERR_INVALID, "with '%s' there are too many: give at most %zu folders",
                             paths->items[i], count_max);
    }
    *paths = expanded;
    return 0;
}
