/* calls.c - stands in for the libc functions through which tarn and RocksDB reach their files. */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "tests/faults/faults.h"

#define EXPORTED __attribute__((visibility("default")))

/* The next definition of a function: a sanitizer's, or libc's. */
#define NEXT(function)                          \
    ({                                          \
        static void *_Atomic next;              \
        if (!next)                              \
            next = dlsym(RTLD_NEXT, #function); \
        (__typeof__(&(function)))next;          \
    })

/* Makes the real call unless a rule answers for the one that the remaining arguments describe. */
#define GUARDED(real, ...)                                                          \
    ({                                                                              \
        int answer;                                                                 \
        rules_allow((struct call){.kind = __VA_ARGS__}, &answer) ? (real) : answer; \
    })

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

static int64_t total_size(const struct iovec *runs, int count)
{
    size_t total = 0;

    for (int i = 0; i < count; i++)
        total += runs[i].iov_len;
    return (int64_t)total;
}

EXPORTED ssize_t write(int file, const void *data, size_t size)
{
    return GUARDED(NEXT(write)(file, data, size), CALL_WRITE, file, NULL, -1, (int64_t)size);
}

EXPORTED ssize_t pwrite(int file, const void *data, size_t size, off_t offset)
{
    return GUARDED(NEXT(pwrite)(file, data, size, offset), CALL_WRITE, file, NULL, offset, (int64_t)size);
}

EXPORTED ssize_t pwritev(int file, const struct iovec *runs, int count, off_t offset)
{
    return GUARDED(NEXT(pwritev)(file, runs, count, offset), CALL_WRITE, file, NULL, offset,
                   total_size(runs, count));
}

EXPORTED ssize_t pread(int file, void *out, size_t size, off_t offset)
{
    return GUARDED(NEXT(pread)(file, out, size, offset), CALL_READ, file, NULL, offset, (int64_t)size);
}

EXPORTED ssize_t preadv2(int file, const struct iovec *runs, int count, off_t offset, int flags)
{
    return GUARDED(NEXT(preadv2)(file, runs, count, offset, flags),
                   (flags & RWF_NOWAIT) ? CALL_CACHED_READ : CALL_READ, file, NULL, offset,
                   total_size(runs, count));
}

/* An address names no file. The server asks only about the range that the same thread has just mapped. */
static _Thread_local struct {
    void *start;
    int file;
    off_t offset;
} mapped __attribute__((tls_model("initial-exec")));

EXPORTED void *mmap(void *wish, size_t size, int protection, int flags, int file, off_t offset)
{
    void *start = NEXT(mmap)(wish, size, protection, flags, file, offset);

    mapped.start = start;
    mapped.file = file;
    mapped.offset = offset;
    return start;
}

EXPORTED int mincore(void *start, size_t size, unsigned char *resident)
{
    if (start != mapped.start)
        return NEXT(mincore)(start, size, resident);
    return GUARDED(NEXT(mincore)(start, size, resident), CALL_CACHE_QUERY, mapped.file, NULL, mapped.offset,
                   (int64_t)size);
}

EXPORTED int posix_fadvise(int file, off_t offset, off_t size, int advice)
{
    if (advice != POSIX_FADV_WILLNEED)
        return NEXT(posix_fadvise)(file, offset, size, advice);
    return GUARDED(NEXT(posix_fadvise)(file, offset, size, advice), CALL_READ_AHEAD, file, NULL, offset,
                   size);
}

EXPORTED int sync_file_range(int file, off_t offset, off_t size, unsigned flags)
{
    return GUARDED(NEXT(sync_file_range)(file, offset, size, flags), CALL_WRITE_BACK, file, NULL, offset,
                   size, flags & SYNC_FILE_RANGE_WAIT_AFTER);
}

EXPORTED int fsync(int file)
{
    return GUARDED(NEXT(fsync)(file), CALL_SYNC, .file = file);
}

EXPORTED int fdatasync(int file)
{
    return GUARDED(NEXT(fdatasync)(file), CALL_SYNC, .file = file);
}

EXPORTED int fallocate(int file, int mode, off_t offset, off_t size)
{
    return GUARDED(NEXT(fallocate)(file, mode, offset, size), CALL_ALLOCATE, .file = file);
}

static int open_file(int folder, const char *name, int flags, va_list rest)
{
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): both callers start it */
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;

    if (!(flags & O_CREAT))
        return NEXT(openat)(folder, name, flags, mode);
    return GUARDED(NEXT(openat)(folder, name, flags, mode), CALL_CREATE, folder, name);
}

EXPORTED int open(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    int file = open_file(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return file;
}

EXPORTED int openat(int folder, const char *name, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    int file = open_file(folder, name, flags, rest);
    va_end(rest);
    return file;
}

EXPORTED int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return GUARDED(NEXT(renameat)(from_folder, from, to_folder, to), CALL_RENAME, to_folder, to);
}

EXPORTED int rename(const char *from, const char *to)
{
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

EXPORTED int unlinkat(int folder, const char *name, int flags)
{
    return GUARDED(NEXT(unlinkat)(folder, name, flags), CALL_UNLINK, folder, name);
}

EXPORTED int unlink(const char *path)
{
    return unlinkat(AT_FDCWD, path, 0);
}

/* A sanitizer's allocator asks the time, and dlsym() may allocate: so it is looked up ahead. */
static __typeof__(&clock_gettime) next_clock_gettime;

__attribute__((constructor)) static void find_clock(void)
{
    next_clock_gettime = NEXT(clock_gettime);
}

EXPORTED int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result =
        next_clock_gettime ? next_clock_gettime(clock, now) : (int)syscall(SYS_clock_gettime, clock, now);

    if (result == 0 && clock == CLOCK_REALTIME) {
        int64_t skewed_ns = now->tv_sec * 1000000000 + now->tv_nsec + rules_clock_skew_us() * 1000;

        *now = (struct timespec){skewed_ns / 1000000000, skewed_ns % 1000000000};
    }
    return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
