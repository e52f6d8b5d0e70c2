/* faults.h - a library that LD_PRELOAD puts between a server and its files.
 *
 * A test and the server share a board of rules, mapped from the file that FAULTS_BOARD names.
 * tests/system/harness/faults.py mirrors the layout. The test fills a rule first and sets `calls` last. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define RULES_MAX 64
#define FOLDER_BYTES 512

enum call_kind {
    CALL_WRITE = 1,
    CALL_SYNC = 2,
    CALL_ALLOCATE = 4, /* fallocate, holes too */
    CALL_CREATE = 8,
    CALL_RENAME = 16,
    CALL_READ = 32,
    CALL_UNLINK = 64,
    CALL_CACHED_READ = 128, /* never blocks: any rule makes it a miss */
    CALL_READ_AHEAD = 256,
    CALL_WRITE_BACK = 512,
    CALL_CACHE_QUERY = 1024, /* as a cached read, but it moves no data */
};

enum action {
    ACTION_COUNT,
    ACTION_FAIL, /* with errno `amount` */
    ACTION_KILL,
    ACTION_DELAY,     /* by `amount` microseconds */
    ACTION_HANG,      /* until the rule is lifted */
    ACTION_DROP,      /* report success and do nothing */
    ACTION_HARD_DISK, /* adds the microseconds that it works to `amount` */
};

struct rule {
    _Atomic int64_t calls; /* the kinds that it matches; 0 when lifted */
    _Atomic int64_t seen;
    int64_t first, last; /* it acts on these matches, counted from 1 */
    int64_t action, amount;
    char folder[FOLDER_BYTES];
};

struct board {
    _Atomic int64_t clock_skew_us;
    _Atomic int64_t rule_count;
    struct rule rules[RULES_MAX];
};

struct call {
    enum call_kind kind;
    int file; /* with a name: the folder that it is relative to */
    const char *name;
    int64_t offset, size; /* an offset of -1 is the file's position */
    bool waits;           /* a write-back that returns only when it is done */
};

/* Applies the rules. Returns true if the real call should be made; otherwise sets *result and errno. */
bool rules_allow(struct call call, int *result);
int64_t rules_clock_skew_us(void);

/* Takes the time that disk number `index` needs. Returns false for a miss in the cache. */
bool hard_disk_serve(int index, struct call call, int64_t *busy_us);

/* A failed sync loses what was written since the last one, as it may on Linux. */
void unsynced_note(struct call write);
void unsynced_settle(int file, bool lost);

int64_t now_us(void);
void sleep_us(int64_t duration_us);
