#include "server/transfer/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tarn/base/hash.h"
#include "tarn/base/text.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define LOCK_POLL_MS 20
#define LOCK_POLLS_IN_SILENCE 250

void descriptor_release(struct descriptor *descriptor)
{
    if (descriptor->is_open && !descriptor->is_borrowed)
        close(descriptor->fd);
    *descriptor = (struct descriptor){0};
}

bool descriptor_take(struct descriptor *descriptor, int fd)
{
    if (fd < 0)
        return false;
    descriptor_release(descriptor);
    *descriptor = (struct descriptor){.fd = fd, .is_open = true};
    return true;
}

int local_failure(struct error *err, const char *action, const char *path)
{
    if (error_set_errno(err, errno, "cannot %s '%s'", action, path) == ERR_NOT_FOUND)
        err->code = ERR_IO;
    return err->code;
}

const char *path_flaw(struct slice path)
{
    struct slice name;

    if (path.size == 0 || memchr(path.data, '\0', path.size) || !text_is_utf8(path))
        return "it is empty, holds a NUL, or is not UTF-8";
    if (slice_is(path, STATE_FOLDER) || slice_starts_with(path, SLICE(STATE_FOLDER "/")))
        return "the name " STATE_FOLDER " is kept for tarn's own state";
    for (struct slice rest = path; slice_next_piece(&rest, '/', &name);) {
        if (name.size == 0)
            return "it has a slash at one end, or two in a row";
        if (slice_is(name, ".") || slice_is(name, ".."))
            return "it has '.' or '..' for a name";
        if (name.size > NAME_MAX)
            return "it has a name of more than 255 bytes";
    }
    return NULL;
}

const char *path_leaf(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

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
    if (errno == ENOENT && !create)
        return error_set(err, ERR_NOT_FOUND, "'%s' does not exist", path);
    if (errno == ENOENT && (mkdirat(at->fd, name, 0777) == 0 || errno == EEXIST) &&
        descriptor_take(at, openat(at->fd, name, FOLDER_FLAGS | O_NOFOLLOW)))
        return 0;
    if (errno == ENOTDIR || errno == ELOOP)
        return error_set(err, ERR_CONFLICT, "'%s' is a file or a symbolic link, where '%s' needs a folder",
                         name, path);
    return local_failure(err, "open a folder of", path);
}

int folder_open_parent(const struct descriptor *folder, const char *path, bool create, struct descriptor *out,
                       struct error *err)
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

int wait_for_lock(struct transfer *transfer, int fd, int operation, const char *path, struct error *err)
{
    for (uint64_t polls = 0; flock(fd, operation | LOCK_NB) < 0; polls++) {
        if (errno != EWOULDBLOCK)
            return local_failure(err, "lock", path);
        if (polls == LOCK_POLLS_IN_SILENCE)
            transfer_note(transfer, "waiting for another run, which holds '%s'", path);
        if (client_pause(transfer->client, LOCK_POLL_MS, err) < 0)
            return err->code;
    }
    return 0;
}

int folder_lock_file(struct transfer *transfer, const struct descriptor *folder, const char *path,
                     struct descriptor *out, struct error *err)
{
    for (;;) {
        SCOPED(descriptor) parent = {0};
        struct file_state held, named;

        if (folder_open_parent(folder, path, true, &parent, err) < 0)
            return err->code;
        if (!descriptor_take(
                out, openat(parent.fd, path_leaf(path), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)))
            return local_failure(err, "create", path);
        if (wait_for_lock(transfer, out->fd, LOCK_EX, path, err) < 0 ||
            file_state_at(out->fd, "", false, &held, err) < 0 ||
            file_state_at(parent.fd, path_leaf(path), false, &named, err) < 0)
            return err->code;
        if (named.kind == FILE_REGULAR && named.inode == held.inode)
            return 0;
    }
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

static void remove_empty_folders(const struct descriptor *folder, const char *path)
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
        remove_empty_folders(folder, path);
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
            return err->code == ERR_NOT_FOUND ? 0 : err->code;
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

int folder_check_room(const struct descriptor *folder, uint64_t bytes, struct error *err)
{
    struct statvfs space;

    if (!folder->is_open || fstatvfs(folder->fd, &space) < 0 || space.f_blocks == 0)
        return 0;
    uint64_t free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    if (bytes > free_bytes)
        return error_set(err, ERR_NO_SPACE, "the local disk is too full: %s are needed, and %s are free",
                         text_size(bytes).text, text_size(free_bytes).text);
    return 0;
}

static int64_t nanoseconds(struct statx_timestamp time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

int file_state_at(int fd, const char *name, bool follows_link, struct file_state *out, struct error *err)
{
    struct statx found;

    *out = (struct file_state){0};
    if (statx(fd, name, AT_EMPTY_PATH | (follows_link ? 0 : AT_SYMLINK_NOFOLLOW),
              STATX_BASIC_STATS | STATX_BTIME, &found) < 0)
        return errno == ENOENT ? 0 : local_failure(err, "examine", name);
    *out = (struct file_state){
        .kind = S_ISREG(found.stx_mode)   ? FILE_REGULAR
                : S_ISDIR(found.stx_mode) ? FILE_FOLDER
                : S_ISLNK(found.stx_mode) ? FILE_LINK
                                          : FILE_SPECIAL,
        .size = found.stx_size,
        .disk_bytes = found.stx_blocks * 512,
        .inode = found.stx_ino,
        .born_ns = found.stx_mask & STATX_BTIME ? nanoseconds(found.stx_btime) : 0,
        .modified_ns = nanoseconds(found.stx_mtime),
        .changed_ns = nanoseconds(found.stx_ctime),
        .read_ns = nanoseconds(found.stx_atime),
    };
    return 0;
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

int file_write_at(int fd, uint64_t offset, struct slice bytes, const char *path, struct error *err)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t count = pwrite(fd, bytes.data + done, bytes.size - done, (off_t)(offset + done));

        if (count < 0 && errno != EINTR)
            return local_failure(err, "write", path);
        done += (size_t)MAX(count, 0);
    }
    return 0;
}

int file_changed(struct error *err, const char *path)
{
    return error_set(err, ERR_CONFLICT,
                     "'%s' changed while it was being read; run again when nothing writes to it", path);
}

static int read_at(void *context, uint64_t offset, void *out, size_t size, struct error *err)
{
    const struct open_file *file = context;

    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file->descriptor.fd, (char *)out + done, size - done, (off_t)(offset + done));

        if (count == 0)
            return file_changed(err, file->path);
        if (count < 0 && errno != EINTR)
            return local_failure(err, "read", file->path);
        done += (size_t)MAX(count, 0);
    }
    return 0;
}

void open_file_release(struct open_file *file)
{
    descriptor_release(&file->descriptor);
}

struct client_source open_file_source(struct open_file *file, uint64_t offset, uint64_t size)
{
    return (struct client_source){.size = size, .read = read_at, .context = file, .offset = offset};
}
