/* hard_disk.c - the timing of a disk with one head, which serves accesses in the order they come.
 *
 * A read costs a seek unless it starts where the last access ended, and then its transfer. Nothing is cached
 * but explicit read-ahead, and that only until it has been read. As on Linux, a read that may not wait still
 * sends for the bytes that it misses. A write waits in memory until
 * write-back or a sync takes it; then each run of adjacent bytes costs what a read does. A sync adds a seek
 * for the journal, and waits for everything before it. */
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/faults/faults.h"

#define SEEK_US 8000
#define BYTES_PER_US 200
#define WRITE_BACKLOG_US 500000
#define WINDOWS 256
#define DIRTY_RUNS 256
#define PAGE_BYTES 4096

struct dirty_run {
    ino_t inode;
    int64_t start, end;
};

struct window {
    ino_t inode;
    int64_t start, end, unread, ready_us; /* ready_us is when `end` has arrived */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct disk {
    int64_t idle_us, busy_us;
    ino_t head_inode;
    int64_t head_offset;
    struct window windows[WINDOWS];
    unsigned newest;
    struct dirty_run dirty[DIRTY_RUNS]; /* by inode and offset */
    int dirty_count;
} disks[RULES_MAX];

/* Returns when the work will be done. */
static int64_t occupy(struct disk *disk, int64_t duration_us)
{
    int64_t now = now_us();

    disk->busy_us += duration_us;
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

static bool has_arrived(struct disk *disk, ino_t inode, int64_t start, int64_t end)
{
    return skip_windows(disk, inode, &start, end, false) <= now_us() && start >= end;
}

/* Writes, in ascending order, the file's dirty runs that touch this range, as far as its end. */
static void write_back(struct disk *disk, ino_t inode, int64_t start, int64_t end)
{
    int kept = 0;

    for (int i = 0; i < disk->dirty_count; i++) {
        struct dirty_run run = disk->dirty[i];

        if (run.inode != inode || run.end <= start || run.start >= end) {
            disk->dirty[kept++] = run;
            continue;
        }
        if (head_is_at(disk, inode, run.start + PAGE_BYTES))
            run.start += PAGE_BYTES; /* the page that two runs share */
        fetch(disk, inode, run.start, run.end < end ? run.end : end);
        if (run.end > end)
            disk->dirty[kept++] = (struct dirty_run){inode, end, run.end};
    }
    disk->dirty_count = kept;
}

static void make_dirty(struct disk *disk, ino_t inode, int64_t start, int64_t end)
{
    struct dirty_run run = {inode, start / PAGE_BYTES * PAGE_BYTES,
                            (end + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES};
    struct dirty_run *at = disk->dirty;

    if (disk->dirty_count == DIRTY_RUNS)
        write_back(disk, at->inode, 0, INT64_MAX);

    struct dirty_run *last = disk->dirty + disk->dirty_count;
    while (at < last && (at->inode < inode || (at->inode == inode && at->end < run.start)))
        at++;

    struct dirty_run *after = at;
    for (; after < last && after->inode == inode && after->start <= run.end; after++) {
        run.start = after->start < run.start ? after->start : run.start;
        run.end = after->end > run.end ? after->end : run.end;
    }
    memmove(at + 1, after, (size_t)(last - after) * sizeof run);
    *at = run;
    disk->dirty_count += 1 - (int)(after - at);
}

/* Returns when the call may return, or -1 for a miss in the cache. */
static int64_t schedule(struct disk *disk, ino_t inode, struct call call)
{
    int64_t start = call.offset;
    int64_t end = call.offset + call.size;
    int64_t ready_us;

    switch (call.kind) {
    case CALL_CACHED_READ:
        if (has_arrived(disk, inode, start, end))
            return skip_windows(disk, inode, &start, end, true);
        read_ahead(disk, inode, start, end);
        return -1;
    case CALL_CACHE_QUERY:
        /* Its range begins with a whole page, and the model's windows begin with a byte. */
        return has_arrived(disk, inode, start + PAGE_BYTES < end ? start + PAGE_BYTES : end - 1, end) ? 0
                                                                                                      : -1;
    case CALL_READ:
        ready_us = skip_windows(disk, inode, &start, end, true);
        return start < end ? fetch(disk, inode, start, end) : ready_us;
    case CALL_READ_AHEAD:
        read_ahead(disk, inode, start, end);
        return 0;
    case CALL_WRITE:
        make_dirty(disk, inode, start, end);
        return 0;
    case CALL_WRITE_BACK:
        write_back(disk, inode, start, end);
        if (call.waits)
            return disk->idle_us;
        return disk->idle_us > WRITE_BACKLOG_US ? disk->idle_us - WRITE_BACKLOG_US : 0;
    case CALL_SYNC:
        write_back(disk, inode, 0, INT64_MAX);
        disk->head_inode = 0;
        return occupy(disk, SEEK_US);
    default:
        return 0;
    }
}

bool hard_disk_serve(int index, struct call call, int64_t *busy_us)
{
    struct stat status;

    if (call.name || fstat(call.file, &status) < 0)
        return true;
    pthread_mutex_lock(&lock);
    int64_t done_us = schedule(&disks[index], status.st_ino, call);
    *busy_us += disks[index].busy_us;
    disks[index].busy_us = 0;
    pthread_mutex_unlock(&lock);
    sleep_us(done_us - now_us());
    return done_us >= 0;
}
