#include "server/node/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum folder_state folder_state(const char *path)
{
    DIR *folder = opendir(path);
    enum folder_state state = FOLDER_EMPTY;

    if (!folder)
        return errno == ENOENT ? FOLDER_MISSING : FOLDER_UNREADABLE;
    for (const struct dirent *entry; state == FOLDER_EMPTY && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            strcmp(entry->d_name, "lost+found") != 0)
            state = FOLDER_OCCUPIED;
    closedir(folder);
    return state;
}

static const char *resolve(const char *path, struct arena *arena)
{
    char *real = realpath(path, NULL);
    const char *resolved = real ? arena_string(arena, slice_from(real)) : path;

    free(real);
    return resolved;
}

const char *folder_parent(const char *path, struct arena *arena)
{
    const char *slash = strrchr(path, '/');

    return slash && slash != path ? arena_string(arena, slice_of(path, (size_t)(slash - path))) : "/";
}

const char *folder_canonical(const char *path, struct arena *arena)
{
    const char *known = path[0] == '/' ? "/" : resolve(".", arena);
    struct slice rest = slice_from(path), name;

    while (slice_next_piece(&rest, '/', &name)) {
        if (slice_is(name, ".."))
            known = folder_parent(known, arena);
        else if (name.size > 0 && !slice_is(name, "."))
            known = resolve(
                arena_printf(arena, "%s/%.*s", strcmp(known, "/") == 0 ? "" : known, SLICE_ARGS(name)),
                arena);
    }
    return known;
}

bool folder_same(const char *a, const char *b)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool folder_is_mount(const char *path)
{
    SCOPED(arena) arena = {0};
    struct stat own, above;

    return stat(path, &own) == 0 && stat(folder_parent(path, &arena), &above) == 0 &&
           own.st_dev != above.st_dev;
}
