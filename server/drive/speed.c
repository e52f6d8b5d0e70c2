#include "server/drive/speed.h"

#include "tarn/base/clock.h"
#include "tarn/base/memory.h"

#define SLOW_FACTOR 2
#define WINDOWS_TO_FLAG 8
#define PROBES_TO_RECOVER 4U
#define BAD_PROBE_WEIGHT 4U
#define RELAPSES_MAX 7U
#define TRIAL_WINDOWS 1200
#define OVERDUE_MS (2 * SECOND_MS)
#define UNEXPLAINED_MS 1200
#define BACKLOG_BYTES_PER_US 100

static const int64_t floors_us[DRIVE_GAUGES] = {
    [GAUGE_SMALL_READ] = 25000,
    [GAUGE_LARGE_READ] = 100000,
    [GAUGE_WRITE] = 25000,
    [GAUGE_SYNC] = 60000,
};

void stopwatch_stop(struct stopwatch *stopwatch, int64_t started_us)
{
    stopwatch->total_us += clock_monotonic_us() - started_us;
    stopwatch->calls++;
}

/* Two workers may lose each other's bytes, which an estimate can bear. */
void backlog_add(struct backlog *backlog, size_t bytes)
{
    int64_t now_us = clock_monotonic_us();
    int64_t before_us = backlog->done_us;
    int64_t done_us = MAX(before_us, now_us) + (int64_t)bytes / BACKLOG_BYTES_PER_US;

    backlog->done_us = MIN(done_us, now_us + OVERDUE_MS * 1000);
}

static void flag(struct speed *speed)
{
    if (!speed->slow)
        speed->relapses = speed->windows_on_trial > 0 ? MIN(speed->relapses + 1, RELAPSES_MAX) : 0;
    speed->slow = true;
    speed->good_probes = 0;
}

void speed_judge(struct speed *speed, struct stopwatch stopwatches[DRIVE_GAUGES],
                 const struct drive_latencies *peers)
{
    for (size_t i = 0; i < DRIVE_GAUGES; i++) {
        int64_t calls = atomic_exchange(&stopwatches[i].calls, 0);

        speed->limits.us[i] = peers ? MAX(SLOW_FACTOR * peers->us[i], floors_us[i]) : INT64_MAX;
        if (calls == 0)
            continue;

        int64_t mean_us = atomic_exchange(&stopwatches[i].total_us, 0) / calls + 1;
        speed->typical.us[i] = speed->typical.us[i] ? (speed->typical.us[i] + mean_us) / 2 : mean_us;
        speed->windows_over[i] = mean_us > speed->limits.us[i] ? speed->windows_over[i] + 1 : 0;
        if (speed->windows_over[i] >= WINDOWS_TO_FLAG)
            flag(speed);
    }
    speed->windows_on_trial -= speed->windows_on_trial > 0;
}

static bool outlasts_peers(const struct speed *speed, int64_t silence_ms)
{
    return silence_ms / SLOW_FACTOR > speed->limits.us[GAUGE_SYNC] / 1000;
}

bool speed_is_overdue(const struct speed *speed, int64_t silence_ms)
{
    return silence_ms >= OVERDUE_MS && outlasts_peers(speed, silence_ms);
}

bool speed_suggests_hang(const struct speed *speed, int64_t silence_ms, const struct backlog *backlog)
{
    int64_t unexplained_ms = MIN(silence_ms, clock_monotonic_ms() - backlog->done_us / 1000);

    return (silence_ms >= OVERDUE_MS || unexplained_ms >= UNEXPLAINED_MS) &&
           outlasts_peers(speed, silence_ms);
}

void speed_take_probe(struct speed *speed, const struct drive_latencies *probe)
{
    bool good = probe != NULL;

    for (size_t i = 0; good && i < DRIVE_GAUGES; i++)
        good = probe->us[i] <= speed->limits.us[i];
    speed->good_probes =
        good ? speed->good_probes + 1 : speed->good_probes - MIN(speed->good_probes, BAD_PROBE_WEIGHT);
    if (speed->good_probes >= PROBES_TO_RECOVER << speed->relapses)
        *speed = (struct speed){
            .limits = speed->limits, .relapses = speed->relapses, .windows_on_trial = TRIAL_WINDOWS};
}
