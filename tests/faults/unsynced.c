/* unsynced.c - remembers recent writes, so that a failed sync can wipe them. */
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/faults/faults.h"

#define WRITES_MAX 1024 /* beyond it, a write survives a failed sync */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int count;
static struct unsynced {
    dev_t device;
    ino_t inode;
    int64_t offset, size;
} writes[WRITES_MAX];

void unsynced_note(struct call write)
{
    struct stat status;
    int64_t offset = write.offset < 0 ? lseek(write.file, 0, SEEK_CUR) : write.offset;

    if (fstat(write.file, &status) < 0)
        return;
    pthread_mutex_lock(&lock);
    if (count < WRITES_MAX)
        writes[count++] = (struct unsynced){status.st_dev, status.st_ino, offset, write.size};
    pthread_mutex_unlock(&lock);
}

static void wipe(int file, struct unsynced write)
{
    static const char zeroes[4096];

    for (int64_t done = 0; done < write.size; done += (int64_t)sizeof zeroes) {
        size_t left = (size_t)(write.size - done);

        (void)syscall(SYS_pwrite64, file, zeroes, left < sizeof zeroes ? left : sizeof zeroes,
                      write.offset + done);
    }
}

void unsynced_settle(int file, bool lost)
{
    struct stat status;

    if (count == 0 || fstat(file, &status) < 0)
        return;
    pthread_mutex_lock(&lock);
    for (int i = count - 1; i >= 0; i--) {
        if (writes[i].device != status.st_dev || writes[i].inode != status.st_ino)
            continue;
        if (lost)
            wipe(file, writes[i]);
        writes[i] = writes[--count];
    }
    pthread_mutex_unlock(&lock);
}
