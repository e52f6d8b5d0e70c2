/* kv_marks.c - the file of marks, which lies beside RocksDB's and owes nothing to its log. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "metadata/store/kv.h"
#include "tarn/base/memory.h"

#define MARKS_FILE "tarn-marks"
#define FILE_BYTES_MAX (256 * KIB)

struct kv_marks {
    int file;
};

static int load(int folder, int file, struct buffer *out)
{
    ssize_t size = read(file, buffer_reserve(out, FILE_BYTES_MAX), FILE_BYTES_MAX);

    if (size < 0)
        return -1;
    out->size += (size_t)size;
    return size == 0 ? fsync(folder) : 0; /* it may be new */
}

int kv_marks_open(const char *path, struct kv_marks **out, struct buffer *contents, struct error *err)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int file = folder < 0 ? -1 : openat(folder, MARKS_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int cause = file < 0 || load(folder, file, contents) < 0 ? errno : 0;

    if (folder >= 0)
        close(folder);
    if (cause != 0) {
        if (file >= 0)
            close(file);
        return error_set(err, ERR_IO, "cannot open '%s/" MARKS_FILE "': %s", path, strerror(cause));
    }
    *out = NEW(struct kv_marks);
    (*out)->file = file;
    return 0;
}

int kv_marks_write(struct kv_marks *marks, size_t offset, struct slice bytes, struct error *err)
{
    errno = ENOSPC; /* what a short write means */
    if (pwrite(marks->file, bytes.data, bytes.size, (off_t)offset) != (ssize_t)bytes.size)
        return error_set(err, ERR_IO, "cannot write the store's marks: %s", strerror(errno));
    return 0;
}

int kv_marks_sync(struct kv_marks *marks, struct error *err)
{
    if (fdatasync(marks->file) < 0)
        return error_set(err, ERR_IO, "cannot sync the store's marks: %s", strerror(errno));
    return 0;
}

void kv_marks_close(struct kv_marks *marks)
{
    if (marks)
        close(marks->file);
    free(marks);
}
