/* writing.c - writes, syncs and punches a probe file. It has no name, so that even a killed doctor leaves
 * nothing, and a server that starts meanwhile still finds the folder empty. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tarn/base/random.h"
#include "tools/doctor/checks.h"

#define PROBE_BLOCK_BYTES (16 * KIB)
#define PROBE_BLOCKS 16
#define PROBE_TIME_US_MAX 1000000
#define DRIVE_SYNC_US_MAX 100000
#define STORE_SYNC_US_MAX 10000

#define FIX_DISK "look at 'dmesg', 'df' and 'smartctl -a' for this disk"

static int open_probe(const char *folder, struct arena *arena)
{
    int file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    if (file >= 0 || errno != EOPNOTSUPP)
        return file;
    char *name = (char *)arena_printf(arena, "%s/.tarn-doctor-XXXXXX", folder);
    if ((file = mkostemp(name, O_CLOEXEC)) >= 0)
        unlink(name);
    return file;
}

/* Random, so that a compressing file system has to store it. */
static bool append_block(int file)
{
    uint8_t block[PROBE_BLOCK_BYTES];

    random_fill(block, sizeof block);
    errno = ENOSPC; /* what a short write means */
    return write(file, block, sizeof block) == (ssize_t)sizeof block;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static bool check_sync(int file, bool is_store, struct topic topic)
{
    int64_t times_us[PROBE_BLOCKS], total_us = 0;
    size_t count = 0;

    while (count < PROBE_BLOCKS && total_us < PROBE_TIME_US_MAX) {
        int64_t start_us = clock_monotonic_us();

        if (!append_block(file) || fdatasync(file) < 0) {
            report_failure(topic, FIX_DISK, "cannot write and sync: %s", strerror(errno));
            return false;
        }
        times_us[count] = clock_monotonic_us() - start_us;
        total_us += times_us[count++];
    }
    qsort(times_us, count, sizeof *times_us, compare_times);

    int64_t median_us = times_us[count / 2];
    if (median_us <= (is_store ? STORE_SYNC_US_MAX : DRIVE_SYNC_US_MAX))
        report_ok(topic, "a sync takes %.1f ms", (double)median_us / 1000);
    else
        report_warning(topic,
                       is_store ? "put the store on an SSD with power-loss protection"
                                : "if the disk is idle, " FIX_DISK "; shingled (SMR) disks do not suit",
                       "a sync takes %.1f ms, and every write waits for one", (double)median_us / 1000);
    return true;
}

static void check_punching(int file, struct topic topic)
{
    struct stat before, after;

    if (fstat(file, &before) < 0 ||
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, before.st_size) < 0 ||
        fsync(file) < 0 || fstat(file, &after) < 0)
        report_failure(topic, FIX_FORMAT, "cannot punch a hole, so deletes would free nothing: %s",
                       strerror(errno));
    else if (after.st_blocks >= before.st_blocks)
        report_warning(topic, FIX_FORMAT, "punching a hole freed no space");
    else
        report_ok(topic, "punching a hole frees space");
}

void check_writing(const char *path, bool is_store, struct checkup *checkup)
{
    struct topic access = {checkup, "writable", path};
    int file = open_probe(path, &checkup->arena);

    if (file < 0) {
        int cause = errno;
        const char *fix =
            cause == EACCES  ? "give the folder to the server's user (chown tarn:), and run this as that user"
            : cause == EROFS ? "mount it read-write; 'dmesg' tells if an error made it read-only"
                             : FIX_DISK;

        report_failure(access, fix, "cannot create a file: %s", strerror(cause));
        return;
    }
    report_ok(access, "user %u can write there", geteuid());
    if (check_sync(file, is_store, (struct topic){checkup, "sync", path}) && !is_store)
        check_punching(file, (struct topic){checkup, "hole-punching", path});
    close(file);
}
