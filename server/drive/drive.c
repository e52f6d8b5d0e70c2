/* drive.c - one drive over time: its health, and the coming and going of its folder. */
#include <stdlib.h>

#include "server/drive/calls.h"
#include "tarn/base/level.h"
#include "tarn/base/log.h"

#define FULL_BELOW_BYTES (4 * MIB)
#define FAILING_AFTER_ERRORS 3
/* Then it is tried again. */
#define FAILING_FOR_MS (10 * SECOND_MS)

struct drive {
    char *path;
    struct drive_identity identity;
    struct queue *queue;
    struct meters meters;
    struct mutex relabelling;

    struct mutex lock;
    struct volume *volume; /* NULL while the folder is away */
    struct buffer label;
    struct disk_space space;
    struct speed speed;
    bool looking;
    atomic_bool retired;
};

struct look_job {
    struct job job;
    struct drive *drive;
};

struct meters *drive_meters(struct drive *drive)
{
    return &drive->meters;
}

int drive_volume(struct drive *drive, struct volume **out, struct error *err)
{
    LOCK_SCOPE(&drive->lock);

    if (!drive->volume)
        return error_set(err, ERR_UNAVAILABLE, "it is offline: its folder is empty, or not mounted");
    *out = volume_ref(drive->volume);
    return 0;
}

static void remember_label(struct drive *drive, struct slice label)
{
    LOCK_SCOPE(&drive->lock);

    drive->label.size = 0;
    buffer_add(&drive->label, label);
}

/* Takes the reference over. */
static void replace_volume(struct drive *drive, struct volume *volume)
{
    mutex_lock(&drive->lock);
    struct volume *old = drive->volume;
    bool retired = drive->retired;
    drive->volume = retired ? NULL : volume;
    mutex_unlock(&drive->lock);
    volume_unref(old);
    if (retired)
        volume_unref(volume);
}

void drive_retire(struct drive *drive)
{
    drive->retired = true;
    replace_volume(drive, NULL);
}

static int measure(struct drive *drive, struct volume *volume, struct error *err)
{
    struct disk_space space;

    if (volume_check_in_place(volume, err) < 0 || volume_space(volume, false, &space, err) < 0)
        return err->code;

    LOCK_SCOPE(&drive->lock);
    drive->space = space;
    return 0;
}

static int bring_online(struct drive *drive, bool first_time, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct volume *volume = NULL;
    struct identity identity;

    if (volume_open(drive->path, drive->queue, &drive->meters, first_time ? NULL : &drive->identity, &arena,
                    &identity, &volume, err) < 0)
        return err->code;
    if (measure(drive, volume, err) < 0) {
        volume_unref(volume);
        return err->code;
    }
    if (first_time)
        drive->identity = identity.drive;
    remember_label(drive, identity.label);
    replace_volume(drive, volume);
    return 0;
}

int drive_open(const char *path, struct drive **out, struct error *err)
{
    struct drive *drive = NEW(struct drive);

    drive->path = memory_string(slice_from(path));
    if (queue_new(&drive->queue, err) < 0 || bring_online(drive, true, err) < 0) {
        drive_close(drive);
        return error_wrap(err, "cannot open the drive %s", path);
    }
    *out = drive;
    return 0;
}

void drive_close(struct drive *drive)
{
    if (!drive)
        return;
    if (drive->queue && !queue_stop(drive->queue)) {
        log_warning("drive %s hangs, so it is not waited for; check the device in the kernel's log",
                    drive->path);
        return;
    }
    volume_unref(drive->volume);
    queue_free(drive->queue);
    buffer_release(&drive->label);
    free(drive->path);
    free(drive);
}

const struct drive_identity *drive_identity(const struct drive *drive)
{
    return &drive->identity;
}

const char *drive_path(const struct drive *drive)
{
    return drive->path;
}

void drive_label(struct drive *drive, struct buffer *out)
{
    LOCK_SCOPE(&drive->lock);

    buffer_add(out, buffer_slice(&drive->label));
}

static int save_label(struct volume *volume, struct slice label, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct identity identity;

    if (identity_load(volume->folder, &arena, &identity, err) < 0)
        return err->code;
    identity.label = label;
    return identity_save(volume->folder, &identity, err);
}

int drive_set_label(struct drive *drive, struct slice label, struct error *err)
{
    LOCK_SCOPE(&drive->relabelling);
    struct volume *volume = NULL;
    int result = 0;

    if (drive_volume(drive, &volume, err) < 0 || save_label(volume, label, err) < 0)
        result = error_wrap(err, "cannot label the drive %s", drive->path);
    else
        remember_label(drive, label);
    volume_unref(volume);
    return result;
}

static int save_level(struct volume *volume, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct identity identity;

    if (identity_load(volume->folder, &arena, &identity, err) < 0)
        return err->code;
    if (identity.feature_level == FEATURE_LEVEL)
        return 0;
    identity.feature_level = FEATURE_LEVEL;
    return identity_save(volume->folder, &identity, err);
}

int drive_raise_level(struct drive *drive, struct error *err)
{
    LOCK_SCOPE(&drive->relabelling);
    struct volume *volume = NULL;
    int result = 0;

    if (drive_volume(drive, &volume, err) < 0 || save_level(volume, err) < 0)
        result = error_wrap(err, "cannot raise the drive %s to feature level %d", drive->path, FEATURE_LEVEL);
    volume_unref(volume);
    return result;
}

/* ---- Health ---- */

static bool is_slow(struct drive *drive)
{
    LOCK_SCOPE(&drive->lock);

    return drive->speed.slow;
}

static void probe_speed(struct drive *drive, struct volume *volume)
{
    struct drive_latencies took;
    struct error err;
    bool ended = volume_probe(volume, &took, &err) == 0;
    LOCK_SCOPE(&drive->lock);

    speed_take_probe(&drive->speed, ended ? &took : NULL);
    if (!drive->speed.slow)
        log_info("drive %s is no longer slow", drive->path);
}

void drive_compare(struct drive *drive, const struct drive_latencies *peers)
{
    LOCK_SCOPE(&drive->lock);
    bool was_slow = drive->speed.slow;

    speed_judge(&drive->speed, drive->meters.stopwatches, peers);
    if (drive->speed.slow && !was_slow)
        log_warning("drive %s is over twice as slow as the others, and gets no new shards; check the device, "
                    "and replace it if this lasts",
                    drive->path);
}

static int run_look(struct job *job)
{
    struct drive *drive = ((struct look_job *)job)->drive;
    struct volume *volume = NULL;
    struct error err;

    if (drive_volume(drive, &volume, &err) < 0) {
        if (!drive->retired && bring_online(drive, false, &err) == 0)
            log_info("drive %s is back", drive->path);
    } else if (measure(drive, volume, &err) < 0) {
        log_error("drive %s is offline: %s; mount it again, or replace it with 'tarn drive add'", drive->path,
                  err.message);
        replace_volume(drive, NULL);
    } else {
        volume_request_cleanup(volume);
        if (is_slow(drive))
            probe_speed(drive, volume);
    }
    volume_unref(volume);

    LOCK_SCOPE(&drive->lock);
    drive->looking = false;
    return 0;
}

static void start_look(struct drive *drive)
{
    struct look_job *look = job_new(drive->queue, sizeof *look, run_look, NULL);

    look->drive = drive;
    drive->looking = true;
    job_detach(&look->job, LANE_QUICK);
}

void drive_read_health(struct drive *drive, struct drive_health *out)
{
    struct queue_status queue = queue_status(drive->queue);
    struct meters *meters = &drive->meters;
    LOCK_SCOPE(&drive->lock);

    *out = (struct drive_health){
        .online = drive->volume && !queue.stalled,
        .stalled = queue.stalled,
        .full = drive->space.free_bytes < FULL_BELOW_BYTES,
        .failing = meters->failures_in_a_row >= FAILING_AFTER_ERRORS &&
                   clock_monotonic_ms() - meters->failed_ms < FAILING_FOR_MS,
        .slow = drive->speed.slow || speed_is_overdue(&drive->speed, queue.silence_ms),
        .latencies = drive->speed.typical,
        .total_bytes = drive->space.total_bytes,
        .free_bytes = drive->space.free_bytes,
        .latency_us = meters->latency_us,
        .queued = queue.jobs,
        .counters = {.reads = meters->reads,
                     .read_bytes = meters->read_bytes,
                     .read_errors = meters->read_errors,
                     .writes = meters->writes,
                     .written_bytes = meters->written_bytes,
                     .write_errors = meters->write_errors,
                     .syncs = meters->syncs,
                     .deletes = meters->deletes,
                     .refusals = queue.refusals},
    };
}

int drive_check_moving(struct drive *drive, struct error *err)
{
    int64_t silence_ms = queue_status(drive->queue).silence_ms;
    LOCK_SCOPE(&drive->lock);

    if (!drive->volume || speed_suggests_hang(&drive->speed, silence_ms, &drive->meters.backlog))
        return error_set(err, ERR_UNAVAILABLE, "it is offline, or seems to hang");
    return 0;
}

void drive_check(struct drive *drive, struct drive_health *out)
{
    drive_read_health(drive, out);
    LOCK_SCOPE(&drive->lock);
    if (!drive->looking)
        start_look(drive);
}
