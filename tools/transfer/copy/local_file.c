#include "tools/transfer/copy/local_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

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
        .mode = found.stx_mode & ALLPERMS,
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
