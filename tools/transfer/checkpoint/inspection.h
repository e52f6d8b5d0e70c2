/* inspection.h - the questions that the rules in layouts.c ask of a folder. A layout starts as finished,
 * and each finding can only lower it. What cannot be read counts as missing, and is noted in `failure`. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_INSPECTION_H
#define TOOLS_TRANSFER_CHECKPOINT_INSPECTION_H

#include "tarn/base/memory.h"
#include "tools/transfer/checkpoint/layouts.h"

#define LISTING_ENTRIES_MAX 2000000 /* no manifest holds as many */

struct entry {
    const char *name, *path; /* the path starts at the parent */
    struct file_state state;
};

struct listing {
    const char *path;
    VECTOR(struct entry) entries; /* by name */
};

struct inspection {
    struct arena arena;
    const struct descriptor *parent;
    const char *name;
    bool is_share;
    int64_t skew_ns;
    struct layout *layout;
    struct error failure; /* the first; the inspection goes on, and is then thrown away */
};

void inspection_release(struct inspection *inspection);
/* The first reason for the lowest state stays. */
void inspection_lower(struct inspection *inspection, enum layout_state state, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Both follow links. What is no folder lists as empty. */
struct entry inspection_examine(struct inspection *inspection, const char *path);
struct listing inspection_list(struct inspection *inspection, const struct entry *folder);

/* Patterns are fnmatch's, with FNM_EXTMATCH. */
bool name_matches(const char *pattern, const char *name);
bool listing_has(const struct listing *in, const char *pattern);
/* Both give NULL if there is none. */
const struct entry *listing_find(const struct listing *in, const char *name);
const struct entry *listing_next(const struct listing *in, const char *pattern, const struct entry *after);

#define EACH_MATCH(each, in, pattern) \
    for (const struct entry *(each) = NULL; ((each) = listing_next(in, pattern, each));)

/* As listing_find, and the checkpoint is unfinished without it. */
const struct entry *inspection_require(struct inspection *inspection, const struct listing *in,
                                       const char *name);
/* As saved_file_read, into the arena. `file` may be NULL. */
struct slice inspection_read(struct inspection *inspection, const struct entry *file, size_t bytes_max,
                             const char *last_word);
/* Returns whether the file, which may be NULL, proves that it is whole. */
bool inspection_check_end(struct inspection *inspection, const struct entry *file);
/* A save under an old name leaves the old marker, which may be NULL, in place while it overwrites the files.
 */
void inspection_check_not_rewritten(struct inspection *inspection, const struct entry *file,
                                    const struct entry *marker);

#endif
