/* hard_disk.c - the timing of a disk with one head, which serves accesses in the order they come.
 *
 * A read costs a seek unless it starts where the last access ended, and then its transfer. Nothing is cached
 * but explicit read-ahead, and that only until it has been read. A write costs its transfer, in the
 * background; a sync costs a seek, and waits for everything before it. */
#include <pthread.h>
#include <sys/stat.h>

#include "tests/faults/faults.h"

#define SEEK_US 8000
#define BYTES_PER_US 200
#define WRITE_BACKLOG_US 500000
#define WINDOWS 256

struct window {
    ino_t inode;
    int64_t start, end, unread, ready_us; /* ready_us is when `end` has arrived */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct disk {
    int64_t idle_us;
    ino_t head_inode;
    int64_t head_offset;
    struct window windows[WINDOWS];
    unsigned newest;
} disks[RULES_MAX];

/* Returns when the work will be done. */
static int64_t occupy(struct disk *disk, int64_t duration_us)
{
    int64_t now = now_us();

    disk->idle_us = (disk->idle_us > now ? disk->idle_us : now) + duration_us;
    return disk->idle_us;
}

static bool head_is_at(const struct disk *disk, ino_t inode, int64_t offset)
{
    return disk->head_inode == inode && disk->head_offset == offset;
}

static int64_t fetch(struct disk *disk, ino_t inode, int64_t start, int64_t end)
{
    int64_t seek_us = head_is_at(disk, inode, start) ? 0 : SEEK_US;

    disk->head_inode = inode;
    disk->head_offset = end;
    return occupy(disk, seek_us + (end - start) / BYTES_PER_US);
}

static struct window *window_at(struct disk *disk, ino_t inode, int64_t offset)
{
    for (struct window *window = disk->windows; window < disk->windows + WINDOWS; window++)
        if (window->unread > 0 && window->inode == inode && window->start <= offset && offset < window->end)
            return window;
    return NULL;
}

static void read_ahead(struct disk *disk, ino_t inode, int64_t start, int64_t end)
{
    struct window *window;

    while (start < end && (window = window_at(disk, inode, start)))
        start = window->end;
    if (start >= end)
        return;
    window = &disk->windows[disk->newest];
    if (window->inode != inode || window->end != start || !head_is_at(disk, inode, start)) {
        disk->newest = (disk->newest + 1) % WINDOWS;
        window = &disk->windows[disk->newest];
        *window = (struct window){.inode = inode, .start = start};
    }
    window->ready_us = fetch(disk, inode, start, end);
    window->end = end;
    window->unread += end - start;
}

/* Moves *start past what was read ahead, and returns when that arrives. */
static int64_t skip_windows(struct disk *disk, ino_t inode, int64_t *start, int64_t end, bool consume)
{
    struct window *window;
    int64_t ready_us = 0;

    while (*start < end && (window = window_at(disk, inode, *start))) {
        int64_t reach = end < window->end ? end : window->end;
        int64_t arrival_us = window->ready_us - (window->end - reach) / BYTES_PER_US;

        ready_us = arrival_us > ready_us ? arrival_us : ready_us;
        if (consume)
            window->unread -= reach - *start;
        *start = reach;
    }
    return ready_us;
}

/* Returns when the call may return, or -1 for a cached read that misses. */
static int64_t schedule(struct disk *disk, ino_t inode, struct call call)
{
    int64_t start = call.offset;
    int64_t end = call.offset + call.size;
    int64_t ready_us;

    switch (call.kind) {
    case CALL_CACHED_READ:
        if (skip_windows(disk, inode, &start, end, false) > now_us() || start < end)
            return -1;
        start = call.offset;
        return skip_windows(disk, inode, &start, end, true);
    case CALL_READ:
        ready_us = skip_windows(disk, inode, &start, end, true);
        return start < end ? fetch(disk, inode, start, end) : ready_us;
    case CALL_READ_AHEAD:
        read_ahead(disk, inode, start, end);
        return 0;
    case CALL_WRITE:
        ready_us = occupy(disk, call.size / BYTES_PER_US) - WRITE_BACKLOG_US;
        return ready_us > 0 ? ready_us : 0;
    case CALL_SYNC:
        disk->head_inode = 0;
        return occupy(disk, SEEK_US);
    default:
        return 0;
    }
}

bool hard_disk_serve(int index, struct call call)
{
    struct stat status;

    if (call.name || fstat(call.file, &status) < 0)
        return true;
    pthread_mutex_lock(&lock);
    int64_t done_us = schedule(&disks[index], status.st_ino, call);
    pthread_mutex_unlock(&lock);
    sleep_us(done_us - now_us());
    return done_us >= 0;
}
