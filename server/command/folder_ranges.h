/* folder_ranges.h - /mnt/disk{1..6} as a way to name six folders, where no shell has expanded it. */
#ifndef SERVER_COMMAND_FOLDER_RANGES_H
#define SERVER_COMMAND_FOLDER_RANGES_H

#include "tools/cli/options.h"

/* Replaces each path that has ranges by those that it stands for, in a shell's order, up to `count_max` in
 * all. A folder that really has braces in its name, and holds anything, stands for itself. */
int folder_ranges_expand(struct text_list *paths, size_t count_max, struct arena *arena,
                         struct error *err) MUST_CHECK;

#endif
