#include "tools/transfer/copy/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tarn/base/hash.h"
#include "tarn/base/text.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
/* Another run removes the folders that it leaves empty, also one that we are about to use. */
#define CREATE_TRIES_MAX 100

/* A folder that does not exist yet would lie where its nearest ancestor does. */
int folder_check_mount(const struct transfer *transfer, const char *path, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct stat root, found;
    char *ancestor = arena_string(&arena, slice_from(path));

    if (!transfer->options.require_mount)
        return 0;
    while (stat(ancestor, &found) < 0) {
        if (errno != ENOENT || strcmp(ancestor, ".") == 0)
            return local_failure(err, "examine", path);
        ancestor = dirname(ancestor);
    }
    if (stat("/", &root) < 0)
        return local_failure(err, "examine", "/");
    if (root.st_dev == found.st_dev)
        return error_set(
            err, ERR_IO,
            "'%s' lies on the root file system, which --require-mount refuses: is its drive mounted?", path);
    return 0;
}

static int make_folders(const char *path, struct error *err)
{
    SCOPED(arena) arena = {0};

    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        const char *ancestor = arena_string(&arena, slice_of(path, end));
        if (access(ancestor, F_OK) < 0 && mkdir(ancestor, 0777) < 0 && errno != EEXIST)
            return local_failure(err, "create the folder", ancestor);
    }
    return 0;
}

int folder_open(const struct transfer *transfer, const char *path, enum folder_use use,
                struct descriptor *out, struct error *err)
{
    if (folder_check_mount(transfer, path, err) < 0)
        return err->code;
    if (use == FOLDER_WRITE && !transfer->options.dry_run && make_folders(path, err) < 0)
        return err->code;
    if (descriptor_take(out, open(path, FOLDER_FLAGS)) ||
        (errno == ENOENT && use == FOLDER_WRITE && transfer->options.dry_run))
        return 0;
    return local_failure(err, "open the folder", path);
}

static int descend(struct descriptor *at, const char *name, bool create, const char *path, struct error *err)
{
    if (descriptor_take(at, openat(at->fd, name, FOLDER_FLAGS | O_NOFOLLOW)))
        return 0;
    if (create && errno == ENOENT && (mkdirat(at->fd, name, 0777) == 0 || errno == EEXIST) &&
        descriptor_take(at, openat(at->fd, name, FOLDER_FLAGS | O_NOFOLLOW)))
        return 0;
    if (errno == ENOENT)
        return error_set(err, ERR_NOT_FOUND, "'%s' does not exist", path);
    if (errno == ENOTDIR || errno == ELOOP)
        return error_set(err, ERR_CONFLICT, "'%s' is a file or a symbolic link, where '%s' needs a folder",
                         name, path);
    return local_failure(err, "open a folder of", path);
}

static int walk_to_parent(const struct descriptor *folder, const char *path, bool create,
                          struct descriptor *out, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct slice rest = slice_from(path), name;

    if (!folder->is_open)
        return error_set(err, ERR_NOT_FOUND, "'%s' does not exist", path);
    descriptor_release(out);
    *out = (struct descriptor){folder->fd, .is_open = true, .is_borrowed = true};
    while (slice_cut(rest, '/', &name, &rest))
        if (descend(out, arena_string(&arena, name), create, path, err) < 0)
            return err->code;
    return 0;
}

int folder_open_parent(const struct descriptor *folder, const char *path, bool create, struct descriptor *out,
                       struct error *err)
{
    for (int tries = 0; tries < CREATE_TRIES_MAX; tries++) {
        int code = walk_to_parent(folder, path, create, out, err);

        if (code != ERR_NOT_FOUND || !create)
            return code;
    }
    return error_set(err, ERR_IO, "a folder above '%s' was removed", path);
}

int folder_create_file(const struct descriptor *folder, const char *path, struct descriptor *out,
                       struct error *err)
{
    for (int tries = 1;; tries++) {
        SCOPED(descriptor) parent = {0};

        if (folder_open_parent(folder, path, true, &parent, err) < 0)
            return err->code;
        if (descriptor_take(
                out, openat(parent.fd, path_leaf(path), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)))
            return 0;
        if (errno != ENOENT || tries == CREATE_TRIES_MAX)
            return local_failure(err, "create", path);
    }
}

int folder_open_file(const struct descriptor *folder, const char *path, struct descriptor *out,
                     struct error *err)
{
    SCOPED(descriptor) parent = {0};

    if (folder_open_parent(folder, path, false, &parent, err) < 0)
        return err->code;
    if (!descriptor_take(out,
                         openat(parent.fd, path_leaf(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)))
        return error_set_errno(err, errno, "cannot open '%s'", path);
    return 0;
}

/* NFS and some others have no RENAME_NOREPLACE. */
static int rename_to_new_name(int from_fd, const char *from, int to_fd, const char *to)
{
    if (renameat2(from_fd, from, to_fd, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL && errno != ENOSYS)
        return -1;
    if (faccessat(to_fd, to, F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        errno = EEXIST;
        return -1;
    }
    return renameat(from_fd, from, to_fd, to);
}

int folder_move(const struct descriptor *from_folder, const char *from, const struct descriptor *folder,
                const char *to, bool replaces, struct error *err)
{
    SCOPED(descriptor) source = {0};
    SCOPED(descriptor) target = {0};

    if (folder_open_parent(from_folder, from, false, &source, err) < 0 ||
        folder_open_parent(folder, to, true, &target, err) < 0)
        return err->code;
    if ((replaces ? renameat : rename_to_new_name)(source.fd, path_leaf(from), target.fd, path_leaf(to)) == 0)
        return 0;
    if (errno == EEXIST || errno == EISDIR)
        return error_set(err, ERR_CONFLICT, "something else has the name '%s'", to);
    return local_failure(err, "give its name to", to);
}

void folder_tidy(const struct descriptor *folder, const char *path)
{
    SCOPED(arena) arena = {0};
    char *ancestor = arena_string(&arena, slice_from(path));
    struct error unused;

    for (char *slash; (slash = strrchr(ancestor, '/'));) {
        SCOPED(descriptor) parent = {0};

        *slash = '\0';
        if (folder_open_parent(folder, ancestor, false, &parent, &unused) < 0 ||
            unlinkat(parent.fd, path_leaf(ancestor), AT_REMOVEDIR) < 0)
            return;
    }
}

int folder_remove(const struct descriptor *folder, const char *path, bool tidies, struct error *err)
{
    SCOPED(descriptor) parent = {0};

    if (folder_open_parent(folder, path, false, &parent, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    if (unlinkat(parent.fd, path_leaf(path), 0) < 0 && errno != ENOENT)
        return local_failure(err, "remove", path);
    if (tidies)
        folder_tidy(folder, path);
    return 0;
}

int folder_sync_names(const struct descriptor *folder, const char *path, struct map *synced,
                      struct error *err)
{
    SCOPED(arena) arena = {0};

    for (size_t end = 0; path[end]; end++) {
        SCOPED(descriptor) parent = {0};
        struct slice above = slice_of(path, end);

        if ((end > 0 && path[end - 1] != '/') || map_put(synced, above, synced))
            continue;
        if (folder_open_parent(folder, arena_string(&arena, above), false, &parent, err) < 0)
            return err->code == ERR_NOT_FOUND || err->code == ERR_CONFLICT ? 0 : err->code;
        if (fsync(parent.fd) < 0 && errno != EINVAL)
            return local_failure(err, "sync a folder of", path);
    }
    return 0;
}

enum medium folder_medium(const struct descriptor *folder)
{
    struct statfs system;

    if (fstatfs(folder->fd, &system) < 0)
        return MEDIUM_OTHER;
    if (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC)
        return MEDIUM_LOCAL_DISK;
    return system.f_type == TMPFS_MAGIC ? MEDIUM_MEMORY : MEDIUM_OTHER;
}

int folder_check_room(const struct descriptor *folder, uint64_t needed, uint64_t credited, uint64_t replaced,
                      struct error *err)
{
    struct statvfs space;

    if (!folder->is_open || fstatvfs(folder->fd, &space) < 0 || space.f_blocks == 0)
        return 0;
    uint64_t free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    if (needed > free_bytes + credited + replaced)
        return error_set(err, ERR_NO_SPACE, "the local disk is too full: %s are needed, and %s are free",
                         text_size(needed - credited - replaced).text, text_size(free_bytes).text);
    return needed > free_bytes + credited;
}

int folder_examine(const struct descriptor *folder, const char *path, struct file_state *out,
                   struct error *err)
{
    SCOPED(descriptor) parent = {0};

    *out = (struct file_state){0};
    if (folder_open_parent(folder, path, false, &parent, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    return file_state_at(parent.fd, path_leaf(path), false, out, err);
}

int folder_each(const struct descriptor *folder, const char *path,
                int (*visit)(void *context, int fd, const char *name, struct error *err), void *context,
                struct error *err)
{
    if (!folder->is_open)
        return 0;
    int fd = openat(folder->fd, path, FOLDER_FLAGS), code = 0;
    if (fd < 0)
        return errno == ENOENT ? 0 : local_failure(err, "open the folder", path);
    DIR *entries = fdopendir(fd);
    if (!entries) {
        code = local_failure(err, "read the folder", path);
        close(fd);
        return code;
    }
    while (code == 0) {
        errno = 0;
        const struct dirent *entry = readdir(entries);
        if (!entry) {
            code = errno ? local_failure(err, "read the folder", path) : 0;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            code = visit(context, fd, entry->d_name, err);
    }
    closedir(entries);
    return code;
}
