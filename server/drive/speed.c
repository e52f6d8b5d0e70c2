#include "server/drive/speed.h"

#include "server/drive/disk.h"
#include "tarn/base/clock.h"

#define SLOW_FACTOR 2
#define WINDOWS_TO_FLAG 8
#define PROBES_TO_RECOVER 4
#define OVERDUE_MS (2 * SECOND_MS)
#define PROBE_FILE "probe"
#define PROBE_BYTES 4096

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
        if (speed->windows_over[i] >= WINDOWS_TO_FLAG) {
            speed->slow = true;
            speed->good_probes = 0;
        }
    }
}

bool speed_is_overdue(const struct speed *speed, int64_t silence_ms)
{
    return silence_ms >= OVERDUE_MS && silence_ms / SLOW_FACTOR > speed->limits.us[GAUGE_SYNC] / 1000;
}

static int time_calls(int file, struct drive_latencies *out, struct error *err)
{
    uint8_t block[PROBE_BYTES] = {0};
    int64_t started_us = clock_monotonic_us();
    size_t got = 0;

    if (disk_write(file, 0, slice_of(block, sizeof block), SLICE(""), err) < 0)
        return err->code;

    int64_t written_us = clock_monotonic_us();
    if (disk_sync(file, err) < 0)
        return err->code;

    int64_t synced_us = clock_monotonic_us();
    if (disk_read(file, 0, block, sizeof block, &got, err) < 0)
        return err->code;
    out->us[GAUGE_WRITE] = written_us - started_us;
    out->us[GAUGE_SYNC] = synced_us - written_us;
    out->us[GAUGE_SMALL_READ] = out->us[GAUGE_LARGE_READ] = clock_monotonic_us() - synced_us;
    return 0;
}

int speed_probe(int folder, struct drive_latencies *out, struct error *err)
{
    int file = DISK_CLOSED;

    if (disk_open(folder, PROBE_FILE, &file, err) < 0 && disk_create(folder, PROBE_FILE, &file, err) < 0)
        return err->code;

    int result = time_calls(file, out, err);
    disk_close(file);
    return result;
}

void speed_take_probe(struct speed *speed, const struct drive_latencies *probe)
{
    bool good = probe != NULL;

    for (size_t i = 0; good && i < DRIVE_GAUGES; i++)
        good = probe->us[i] <= speed->limits.us[i];
    speed->good_probes = good ? speed->good_probes + 1 : 0;
    if (speed->good_probes >= PROBES_TO_RECOVER)
        *speed = (struct speed){.limits = speed->limits};
}
