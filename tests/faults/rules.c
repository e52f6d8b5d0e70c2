/* rules.c - finds the rules for a call, and carries them out. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "tests/faults/faults.h"

#define HANG_POLL_US 20000

static struct board *board;

__attribute__((constructor)) static void map_board(void)
{
    const char *path = getenv("FAULTS_BOARD");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *mapped = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    if (mapped == MAP_FAILED) {
        perror("libfaults: cannot map the file that FAULTS_BOARD names");
        abort();
    }
    (void)close(file);
    board = mapped;
}

int64_t now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void sleep_us(int64_t duration_us)
{
    struct timespec left = {duration_us / 1000000, duration_us % 1000000 * 1000};

    while (duration_us > 0 && nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

int64_t rules_clock_skew_us(void)
{
    return board ? board->clock_skew_us : 0;
}

/* The file's path or, for a name relative to a folder, the folder's. */
static const char *path_of(struct call call, char room[PATH_MAX])
{
    char link[32] = "/proc/self/cwd";

    if (call.name && call.name[0] == '/')
        return call.name;
    if (call.file != AT_FDCWD)
        (void)snprintf(link, sizeof link, "/proc/self/fd/%d", call.file);
    ssize_t size = readlink(link, room, PATH_MAX - 1);
    room[size < 0 ? 0 : size] = '\0';
    return room;
}

static bool lies_under(const char *path, const char *folder)
{
    size_t size = strlen(folder);

    return strncmp(path, folder, size) == 0 && (path[size] == '/' || path[size] == '\0');
}

static bool asks_the_cache(struct call call)
{
    return call.kind == CALL_CACHED_READ || call.kind == CALL_CACHE_QUERY;
}

/* Returns 0 to go on, an errno to fail with, or -1 to succeed without the call. */
static int act(struct rule *rule, struct call call)
{
    if (rule->action == ACTION_HARD_DISK)
        return hard_disk_serve((int)(rule - board->rules), call, &rule->amount) ? 0 : EAGAIN;
    if (asks_the_cache(call))
        return EAGAIN;
    switch (rule->action) {
    case ACTION_FAIL:
        return (int)rule->amount;
    case ACTION_KILL:
        return kill(getpid(), SIGKILL);
    case ACTION_DELAY:
        sleep_us(rule->amount);
        return 0;
    case ACTION_HANG:
        while (rule->calls)
            sleep_us(HANG_POLL_US);
        return 0;
    case ACTION_DROP:
        return -1;
    default:
        return 0;
    }
}

static int apply(struct rule *rule, struct call call)
{
    int64_t calls = rule->calls;

    if (asks_the_cache(call) && (calls & CALL_READ))
        return act(rule, call);
    if (!(calls & call.kind))
        return 0;
    int64_t number = ++rule->seen;
    return number >= rule->first && number <= rule->last ? act(rule, call) : 0;
}

bool rules_allow(struct call call, int *result)
{
    char room[PATH_MAX];
    const char *path = NULL;
    bool sync_may_fail = false;
    int verdict = 0;

    for (int64_t i = 0; board && i < board->rule_count && !verdict; i++) {
        struct rule *rule = &board->rules[i];

        if (!rule->calls)
            continue;
        path = path ? path : path_of(call, room);
        if (!lies_under(path, rule->folder))
            continue;
        sync_may_fail |= rule->action == ACTION_FAIL && (rule->calls & CALL_SYNC);
        verdict = apply(rule, call);
    }
    if (call.kind == CALL_WRITE && sync_may_fail && !verdict)
        unsynced_note(call);
    if (call.kind == CALL_SYNC)
        unsynced_settle(call.file, verdict > 0);
    if (verdict > 0)
        errno = verdict;
    *result = verdict > 0 ? -1 : 0;
    return !verdict;
}
