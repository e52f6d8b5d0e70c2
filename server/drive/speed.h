/* speed.h - whether a drive is slow, judged from how long its system calls take.
 *
 * One check closes a window. A drive is slow once, in many windows in a row, the calls of one kind took on
 * average more than twice as long as its peers' do, and longer than a sound hard disk's. A slow drive is
 * given little to do, so probes show when it has recovered. */
#ifndef TARN_DRIVE_SPEED_H
#define TARN_DRIVE_SPEED_H

#include <stdatomic.h>

#include "tarn/drive.h"

/* Thread-safe. */
struct stopwatch {
    atomic_llong total_us, calls;
};

void stopwatch_stop(struct stopwatch *stopwatch, int64_t started_us);

/* When even a slow hard disk would have stored all that was written. Thread-safe. */
struct backlog {
    atomic_llong done_us;
};

void backlog_add(struct backlog *backlog, size_t bytes);

/* Its owner locks it. Zero-initialise it. */
struct speed {
    struct drive_latencies typical, limits;
    unsigned windows_over[DRIVE_GAUGES];
    unsigned good_probes;
    unsigned relapses;         /* each doubles the good probes that it takes to recover */
    unsigned windows_on_trial; /* left, in which being flagged is a relapse */
    bool slow;
};

/* Empties the stopwatches. `peers` is NULL for a drive that has none. */
void speed_judge(struct speed *speed, struct stopwatch stopwatches[DRIVE_GAUGES],
                 const struct drive_latencies *peers);
/* Whether a call that has not ended after this long looks like a hang. */
bool speed_is_overdue(const struct speed *speed, int64_t silence_ms);
/* The same, sooner, for a write that waits for it: time that the backlog cannot explain counts more. */
bool speed_suggests_hang(const struct speed *speed, int64_t silence_ms, const struct backlog *backlog);
/* `probe` is NULL if it failed. */
void speed_take_probe(struct speed *speed, const struct drive_latencies *probe);

#endif
