/* kv_folder.c - the files that tarn keeps beside RocksDB's own: the label and the reserve. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "metadata/store/kv.h"
#include "tarn/base/memory.h"

#define LABEL "tarn-store"
#define UNFINISHED_LABEL "tarn-store.new"
#define RESERVE "tarn-reserve"
#define LABEL_BYTES_MAX 4096

struct descriptor {
    int fd;
};

static void descriptor_release(struct descriptor *descriptor)
{
    if (descriptor->fd >= 0)
        close(descriptor->fd);
}

static struct descriptor open_in(const char *path, const char *name, int flags)
{
    SCOPED(buffer) full = {0};

    buffer_printf(&full, "%s/%s", path, name);
    return (struct descriptor){open(buffer_string(&full), flags | O_CLOEXEC, 0600)};
}

static int sync_folder(const char *path, const char *name, struct error *err)
{
    SCOPED(descriptor) folder = open_in(path, name, O_RDONLY | O_DIRECTORY);

    if (folder.fd < 0 || fsync(folder.fd) < 0)
        return error_set_errno(err, errno, "cannot sync '%s/%s'", path, name);
    return 0;
}

/* Durably, and only in a parent that exists. */
static int make_folder(const char *path, struct error *err)
{
    if (access(path, F_OK) == 0)
        return 0;
    if (mkdir(path, 0700) < 0)
        return error_set_errno(err, errno, "cannot create '%s'", path);
    return sync_folder(path, "..", err);
}

static int check_unused(const char *path, struct error *err)
{
    DIR *folder = opendir(path);
    bool used = false, finished = false, unfinished = false;

    if (!folder)
        return error_set_errno(err, errno, "cannot list '%s'", path);
    for (struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        struct slice name = slice_from(entry->d_name);

        finished |= slice_is(name, LABEL);
        unfinished |= slice_is(name, UNFINISHED_LABEL);
        used |= !slice_is(name, ".") && !slice_is(name, "..") && !slice_is(name, "lost+found");
    }
    closedir(folder);
    if (finished)
        return error_set(err, ERR_EXISTS, "'%s' holds a store already", path);
    if (used && !unfinished)
        return error_set(err, ERR_CONFLICT, "'%s' is not empty: give the store a folder of its own", path);
    return 0;
}

static int write_unfinished_label(const char *path, struct slice label, struct error *err)
{
    SCOPED(descriptor) file = open_in(path, UNFINISHED_LABEL, O_WRONLY | O_CREAT | O_TRUNC);
    if (file.fd < 0)
        return error_set_errno(err, errno, "cannot create a file in '%s'", path);
    errno = ENOSPC; /* what a short write means */
    if (write(file.fd, label.data, label.size) != (ssize_t)label.size || fsync(file.fd) < 0)
        return error_set_errno(err, errno, "cannot write the label in '%s'", path);
    return 0;
}

int kv_folder_begin_format(const char *path, struct slice label, struct error *err)
{
    if (make_folder(path, err) < 0 || check_unused(path, err) < 0 ||
        write_unfinished_label(path, label, err) < 0)
        return err->code;
    return sync_folder(path, ".", err);
}

int kv_folder_finish_format(const char *path, struct error *err)
{
    SCOPED(descriptor) folder = open_in(path, ".", O_RDONLY | O_DIRECTORY);

    if (folder.fd < 0 || renameat(folder.fd, UNFINISHED_LABEL, folder.fd, LABEL) < 0 || fsync(folder.fd) < 0)
        return error_set_errno(err, errno, "cannot publish the label in '%s'", path);
    return 0;
}

int kv_folder_replace_label(const char *path, struct slice label, struct error *err)
{
    return write_unfinished_label(path, label, err) < 0 ? err->code : kv_folder_finish_format(path, err);
}

int kv_folder_read_label(const char *path, struct buffer *out, struct error *err)
{
    SCOPED(descriptor) file = open_in(path, LABEL, O_RDONLY);

    if (file.fd < 0 && errno == ENOENT)
        return error_set(err, ERR_NOT_FOUND, "'%s' holds no store", path);
    if (file.fd < 0)
        return error_set_errno(err, errno, "cannot open '%s/" LABEL "'", path);
    ssize_t size = read(file.fd, buffer_reserve(out, LABEL_BYTES_MAX), LABEL_BYTES_MAX);
    if (size < 0)
        return error_set_errno(err, errno, "cannot read '%s/" LABEL "'", path);
    out->size += (size_t)size;
    return 0;
}

int kv_folder_space(const char *path, uint64_t *total_bytes, uint64_t *free_bytes, struct error *err)
{
    struct statvfs space;

    if (statvfs(path, &space) < 0)
        return error_set_errno(err, errno, "cannot measure '%s'", path);
    *total_bytes = (uint64_t)space.f_blocks * space.f_frsize;
    *free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    return 0;
}

void kv_folder_reserve(const char *path, uint64_t bytes)
{
    SCOPED(descriptor) folder = open_in(path, ".", O_RDONLY | O_DIRECTORY);

    if (bytes == 0) {
        unlinkat(folder.fd, RESERVE, 0);
        return;
    }
    SCOPED(descriptor) file = {openat(folder.fd, RESERVE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    if (file.fd >= 0)
        fallocate(file.fd, 0, 0, (off_t)bytes);
}
