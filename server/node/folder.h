/* folder.h - looks at folders, and changes nothing. A seam: the only file system calls in server/node. */
#ifndef SERVER_NODE_FOLDER_H
#define SERVER_NODE_FOLDER_H

#include "tarn/base/memory.h"

enum folder_state {
    FOLDER_MISSING,
    FOLDER_EMPTY, /* but for lost+found */
    FOLDER_OCCUPIED,
    FOLDER_UNREADABLE, /* or not a folder */
};

enum folder_state folder_state(const char *path);
/* Absolute, with links resolved as far as the path exists. */
const char *folder_canonical(const char *path, struct arena *arena);
/* These two take a canonical path. */
const char *folder_parent(const char *path, struct arena *arena);
bool folder_is_mount(const char *path);
/* Whether both exist and are one folder, as through a bind mount. */
bool folder_same(const char *a, const char *b);

#endif
