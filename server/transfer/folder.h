/* folder.h - the local side. Paths are relative to an open folder, and nothing that writes follows a symbolic
 * link below it. Failures are ERR_IO or ERR_NO_SPACE, and ERR_CONFLICT where something is in the way. */
#ifndef TARN_TRANSFER_FOLDER_H
#define TARN_TRANSFER_FOLDER_H

#include "server/transfer/run.h"
#include "tarn/base/hash.h"

/* Our own state, in a local folder and in a checkpoint in the lake. */
#define STATE_FOLDER ".tarn"
/* It exists until a restore has finished. */
#define RESTORING_FOLDER STATE_FOLDER "/restoring"

/* Zeroed, it is closed. */
struct descriptor {
    int fd;
    bool is_open;
    bool is_borrowed; /* releasing does not close it */
};

void descriptor_release(struct descriptor *descriptor);
/* Takes over the result of an open; false if that failed. */
bool descriptor_take(struct descriptor *descriptor, int fd);
/* Names errno, the action and the path. */
int local_failure(struct error *err, const char *action, const char *path);

/* Why a path cannot name a file inside a folder, or NULL if it can. */
const char *path_flaw(struct slice path);
const char *path_leaf(const char *path);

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
/* Opens or creates a file, and waits for its lock. Its holder may rename or remove it. */
int folder_lock_file(struct transfer *transfer, const struct descriptor *folder, const char *path,
                     struct descriptor *out, struct error *err) MUST_CHECK;
/* `operation` is LOCK_SH or LOCK_EX. It says so if the wait is long. */
int wait_for_lock(struct transfer *transfer, int fd, int operation, const char *path,
                  struct error *err) MUST_CHECK;
/* Creates the folders above `to`. Unless it `replaces`, a file of that name is ERR_CONFLICT. */
int folder_move(const struct descriptor *from_folder, const char *from, const struct descriptor *folder,
                const char *to, bool replaces, struct error *err) MUST_CHECK;
/* Also removes the folders that this leaves empty, if it `tidies`. A missing file is a success. */
int folder_remove(const struct descriptor *folder, const char *path, bool tidies,
                  struct error *err) MUST_CHECK;
/* Syncs each folder on the way to `path` that is not in `synced` yet, and adds it. */
int folder_sync_names(const struct descriptor *folder, const char *path, struct map *synced,
                      struct error *err) MUST_CHECK;

enum medium {
    MEDIUM_OTHER,
    MEDIUM_LOCAL_DISK, /* ext4 or XFS, whose direct writes and syncfs are known to be sound */
    MEDIUM_MEMORY,
};

enum medium folder_medium(const struct descriptor *folder);
int folder_check_room(const struct descriptor *folder, uint64_t bytes, struct error *err) MUST_CHECK;

struct file_state {
    enum {
        FILE_ABSENT,
        FILE_REGULAR,
        FILE_FOLDER,
        FILE_LINK,
        FILE_SPECIAL
    } kind;
    uint64_t size, disk_bytes, inode;
    int64_t born_ns; /* 0 where the file system does not say */
    int64_t modified_ns, changed_ns, read_ns;
};

/* Of `name` in the folder `fd`, or of `fd` itself if the name is empty. */
int file_state_at(int fd, const char *name, bool follows_link, struct file_state *out,
                  struct error *err) MUST_CHECK;
/* Follows no link. */
int folder_examine(const struct descriptor *folder, const char *path, struct file_state *out,
                   struct error *err) MUST_CHECK;

int file_write_at(int fd, uint64_t offset, struct slice bytes, const char *path,
                  struct error *err) MUST_CHECK;

/* An open file, as a source for the client. Reading past its end is ERR_CONFLICT: it has changed. */
struct open_file {
    struct descriptor descriptor;
    const char *path;
};

void open_file_release(struct open_file *file);
struct client_source open_file_source(struct open_file *file, uint64_t offset, uint64_t size);
int file_changed(struct error *err, const char *path);

#endif
