/* probe.c - times a drive that is flagged slow, and so is given little else to do. */
#include <stdlib.h>

#include "server/drive/volume.h"
#include "tarn/base/random.h"

#define PROBE_FILE "probe"
#define SMALL_BYTES (4 * KIB)
/* The page cache drops only whole folios, which may be this large. */
#define FOLIO_BYTES_MAX (2 * MIB)

static int time_write_and_sync(int file, struct drive_latencies *out, struct error *err)
{
    static const uint8_t block[SMALL_BYTES];
    int64_t started_us = clock_monotonic_us();

    if (disk_write(file, 0, slice_of(block, sizeof block), SLICE(""), err) < 0)
        return err->code;

    int64_t written_us = clock_monotonic_us();
    if (disk_sync(file, err) < 0)
        return err->code;
    out->us[GAUGE_WRITE] = written_us - started_us;
    out->us[GAUGE_SYNC] = clock_monotonic_us() - written_us;
    return 0;
}

static int time_writing(int folder, struct drive_latencies *out, struct error *err)
{
    int file = DISK_CLOSED;

    if (disk_open(folder, PROBE_FILE, &file, err) < 0 && disk_create(folder, PROBE_FILE, &file, err) < 0)
        return err->code;

    int result = time_write_and_sync(file, out, err);
    disk_close(file);
    return result;
}

/* At a random place up to `limit`: the device's own cache would hide a place that is read again and again. */
static int time_read(int file, uint64_t limit, size_t size, int64_t *took_us, struct error *err)
{
    uint64_t offset = 0;
    size_t got = 0;

    if (disk_find_data(file, random_below(limit + 1), &offset, err) < 0)
        return err->code;
    disk_evict(file, offset - offset % FOLIO_BYTES_MAX, 2 * FOLIO_BYTES_MAX);

    uint8_t *room = NEW_ARRAY(uint8_t, size);
    int64_t started_us = clock_monotonic_us();
    int result = disk_read(file, offset, room, size, &got, err);

    *took_us = clock_monotonic_us() - started_us;
    free(room);
    return result;
}

/* In the segment that was read last, since the trouble may lie in one region. */
static int time_reading(struct volume *volume, struct drive_latencies *out, struct error *err)
{
    uint64_t limit = volume->meters->last_read_offset;
    struct segment *segment = NULL;

    if (segment_get(volume, volume->meters->last_read_segment, &segment, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;

    int result = time_read(segment->file, limit, SMALL_BYTES, &out->us[GAUGE_SMALL_READ], err);
    if (result == 0)
        result = time_read(segment->file, limit, UNIT_BYTES_MAX, &out->us[GAUGE_LARGE_READ], err);
    segment_put(volume, segment);
    return result;
}

int volume_probe(struct volume *volume, struct drive_latencies *out, struct error *err)
{
    *out = (struct drive_latencies){0};
    return time_writing(volume->folder, out, err) < 0 ? err->code : time_reading(volume, out, err);
}
