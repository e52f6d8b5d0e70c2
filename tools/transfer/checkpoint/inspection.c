#include "tools/transfer/checkpoint/inspection.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/transfer/checkpoint/saved_file.h"
#include "tools/transfer/copy/folder.h"

void inspection_release(struct inspection *inspection)
{
    arena_release(&inspection->arena);
}

bool name_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static void keep_failure(struct inspection *inspection, const struct error *err)
{
    if (inspection->failure.code == 0)
        inspection->failure = *err;
}

void inspection_lower(struct inspection *inspection, enum layout_state state, const char *format, ...)
{
    va_list arguments;

    if (state >= inspection->layout->state)
        return;
    inspection->layout->state = state;
    va_start(arguments, format);
    vsnprintf(inspection->layout->reason, sizeof inspection->layout->reason, format, arguments);
    va_end(arguments);
}

struct entry inspection_examine(struct inspection *inspection, const char *path)
{
    struct entry entry = {path_leaf(path), path, {0}};
    struct error err;

    if (file_state_at(inspection->parent->fd, path, true, &entry.state, &err) < 0)
        keep_failure(inspection, &err);
    return entry;
}

struct lister {
    struct inspection *inspection;
    struct listing *listing;
};

static int take_entry(void *context, int fd, const char *name, struct error *err)
{
    const struct lister *lister = context;
    struct arena *arena = &lister->inspection->arena;

    (void)fd;
    if (lister->listing->entries.count == LISTING_ENTRIES_MAX)
        return error_set(err, ERR_TOO_LARGE, "'%s' has more than %d entries", lister->listing->path,
                         LISTING_ENTRIES_MAX);
    struct entry entry =
        inspection_examine(lister->inspection, arena_printf(arena, "%s/%s", lister->listing->path, name));
    if (entry.state.kind == FILE_REGULAR || entry.state.kind == FILE_FOLDER)
        *ARENA_PUSH(arena, &lister->listing->entries) = entry;
    return 0;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

struct listing inspection_list(struct inspection *inspection, const struct entry *folder)
{
    struct listing listing = {.path = folder->path};
    struct error err;

    if (folder->state.kind == FILE_FOLDER &&
        folder_each(inspection->parent, arena_printf(&inspection->arena, "%s/.", folder->path), take_entry,
                    &(struct lister){inspection, &listing}, &err) < 0)
        keep_failure(inspection, &err);
    if (listing.entries.count > 1)
        qsort(listing.entries.items, listing.entries.count, sizeof(struct entry), compare_entries);
    return listing;
}

const struct entry *listing_find(const struct listing *in, const char *name)
{
    return in->entries.count == 0 ? NULL
                                  : bsearch(&(struct entry){.name = name}, in->entries.items,
                                            in->entries.count, sizeof(struct entry), compare_entries);
}

const struct entry *listing_next(const struct listing *in, const char *pattern, const struct entry *after)
{
    for (size_t i = after ? (size_t)(after - in->entries.items) + 1 : 0; i < in->entries.count; i++)
        if (name_matches(pattern, in->entries.items[i].name))
            return &in->entries.items[i];
    return NULL;
}

bool listing_has(const struct listing *in, const char *pattern)
{
    return listing_next(in, pattern, NULL) != NULL;
}

const struct entry *inspection_require(struct inspection *inspection, const struct listing *in,
                                       const char *name)
{
    const struct entry *entry = listing_find(in, name);

    if (!entry)
        inspection_lower(inspection, LAYOUT_UNFINISHED, "'%s/%s' is missing", in->path, name);
    return entry;
}

struct slice inspection_read(struct inspection *inspection, const struct entry *file, size_t bytes_max,
                             const char *last_word)
{
    SCOPED(buffer) bytes = {0};
    struct error err;

    if (file && file->state.kind == FILE_REGULAR &&
        saved_file_read(inspection->parent->fd, file->path, bytes_max, last_word, &bytes, &err) < 0)
        keep_failure(inspection, &err);
    return arena_copy(&inspection->arena, buffer_slice(&bytes));
}

bool inspection_check_end(struct inspection *inspection, const struct entry *file)
{
    struct error err;

    if (!file || file->state.kind != FILE_REGULAR)
        return false;
    int end = saved_file_check_end(inspection->parent->fd, file->path, &err);
    if (end < 0)
        keep_failure(inspection, &err);
    if (end == SAVED_FILE_TORN) {
        inspection->layout->has_torn_file = true;
        inspection_lower(inspection, LAYOUT_UNFINISHED, "'%s' is cut short", file->path);
    }
    return end == SAVED_FILE_WHOLE;
}

/* Files that are overwritten were born before the marker and changed after it. In a copy of a folder, a file
 * that is newer than the marker was also born after it. */
void inspection_check_not_rewritten(struct inspection *inspection, const struct entry *file,
                                    const struct entry *marker)
{
    if (marker && file->state.kind == FILE_REGULAR && file->state.born_ns < marker->state.modified_ns &&
        marker->state.modified_ns + inspection->skew_ns < file->state.modified_ns)
        inspection_lower(inspection, LAYOUT_UNFINISHED, "'%s' was written again after '%s'", file->path,
                         marker->path);
}
