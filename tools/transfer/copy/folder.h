/* folder.h - local folders. Paths are relative to an open folder, and nothing that writes follows a symbolic
 * link below it. Failures are ERR_IO or ERR_NO_SPACE, and ERR_CONFLICT where something is in the way. */
#ifndef TOOLS_TRANSFER_COPY_FOLDER_H
#define TOOLS_TRANSFER_COPY_FOLDER_H

#include "tarn/base/hash.h"
#include "tools/transfer/copy/local_file.h"
#include "tools/transfer/copy/path.h"
#include "tools/transfer/copy/run.h"

/* It exists until a restore has finished. */
#define RESTORING_FOLDER STATE_FOLDER "/restoring"

/* Where a file goes that we wrote, that someone has edited since, and that is now in the way. */
#define DISPLACED_FOLDER STATE_FOLDER "/displaced"

enum folder_use {
    FOLDER_READ,
    /* It is created if need be. In a dry run it then stays closed, and counts as empty. */
    FOLDER_WRITE,
};

/* Both apply --require-mount. */
int folder_check_mount(const struct transfer *transfer, const char *path, struct error *err) MUST_CHECK;
int folder_open(const struct transfer *transfer, const char *path, enum folder_use use,
                struct descriptor *out, struct error *err) MUST_CHECK;
/* Opens the folder that holds `path`, which must not outlast `folder`. ERR_NOT_FOUND if it is missing and not
 * to be created. */
int folder_open_parent(const struct descriptor *folder, const char *path, bool create, struct descriptor *out,
                       struct error *err) MUST_CHECK;
/* To read; ERR_NOT_FOUND as above. */
int folder_open_file(const struct descriptor *folder, const char *path, struct descriptor *out,
                     struct error *err) MUST_CHECK;
/* To read and write. It creates the file, and the folders above it, if need be. */
int folder_create_file(const struct descriptor *folder, const char *path, struct descriptor *out,
                       struct error *err) MUST_CHECK;
/* Creates the folders above `to`. Unless it `replaces`, a file of that name is ERR_CONFLICT. */
int folder_move(const struct descriptor *from_folder, const char *from, const struct descriptor *folder,
                const char *to, bool replaces, struct error *err) MUST_CHECK;
/* Also removes the folders that this leaves empty, if it `tidies`. A missing file is a success. */
int folder_remove(const struct descriptor *folder, const char *path, bool tidies,
                  struct error *err) MUST_CHECK;
/* Removes the folders on the way to `path`, the deepest first, as far as they are empty. */
void folder_tidy(const struct descriptor *folder, const char *path);
/* Syncs each folder on the way to `path` that is not in `synced` yet, and adds it. It stops where the folders
 * do. */
int folder_sync_names(const struct descriptor *folder, const char *path, struct map *synced,
                      struct error *err) MUST_CHECK;

enum medium {
    MEDIUM_OTHER,
    MEDIUM_LOCAL_DISK, /* ext4 or XFS, whose direct writes and syncfs are known to be sound */
    MEDIUM_MEMORY,
};

enum medium folder_medium(const struct descriptor *folder);
/* Whether `needed` bytes fit, if `credited` count as free. Returns 1 if they do only once `replaced` have
 * gone. */
int folder_check_room(const struct descriptor *folder, uint64_t needed, uint64_t credited, uint64_t replaced,
                      struct error *err) MUST_CHECK;

/* Follows no link. */
int folder_examine(const struct descriptor *folder, const char *path, struct file_state *out,
                   struct error *err) MUST_CHECK;

/* Visits the entries of one folder, `path`, which may be ".". A missing folder has none. */
int folder_each(const struct descriptor *folder, const char *path,
                int (*visit)(void *context, int fd, const char *name, struct error *err), void *context,
                struct error *err) MUST_CHECK;

#endif
