/* marks.c - the drive as a witness: one small file, which outlives whatever befalls the stores. */
#include "server/drive/calls.h"

#define MARKS_FILE "tarn-marks"
#define MARKS_BYTES_MAX (256 * KIB)
#define MARKS_TIMEOUT_MS (2 * SECOND_MS)

struct marks_job {
    struct volume_job base;
    struct buffer marks;
};

static void release(struct job *job)
{
    buffer_release(&((struct marks_job *)job)->marks);
    volume_job_release(job);
}

static int load(struct job *job)
{
    struct marks_job *loading = (struct marks_job *)job;
    int status =
        disk_load(loading->base.volume->folder, MARKS_FILE, MARKS_BYTES_MAX, &loading->marks, &job->error);

    return status == ERR_NOT_FOUND ? 0 : status;
}

/* In place: that costs one seek, and works on a full drive. */
static int save(struct job *job)
{
    struct marks_job *saving = (struct marks_job *)job;
    int folder = saving->base.volume->folder, file = DISK_CLOSED;
    int status = disk_open(folder, MARKS_FILE, &file, &job->error);

    if (status == ERR_NOT_FOUND)
        status = disk_create(folder, MARKS_FILE, &file, &job->error);
    if (status == 0)
        status = disk_write(file, 0, buffer_slice(&saving->marks), SLICE(""), &job->error);
    if (status == 0)
        status = disk_sync(file, &job->error);
    disk_close(file);
    return status;
}

static int call(struct drive *drive, int (*run)(struct job *), struct slice in, struct buffer *out,
                struct error *err)
{
    struct volume *volume = NULL;

    if (drive_volume(drive, &volume, err) < 0)
        return err->code;
    struct marks_job *job = volume_job_new(volume, sizeof *job, run, release);
    volume_unref(volume);
    buffer_add(&job->marks, in);
    int status = job_call(&job->base.job, LANE_WRITE, clock_monotonic_ms() + MARKS_TIMEOUT_MS, err);
    if (status == 0 && out)
        buffer_add(out, buffer_slice(&job->marks));
    job_unref(&job->base.job);
    return status;
}

int drive_load_marks(struct drive *drive, struct buffer *out, struct error *err)
{
    return call(drive, load, SLICE(""), out, err);
}

int drive_save_marks(struct drive *drive, struct slice marks, struct error *err)
{
    return call(drive, save, marks, NULL, err);
}
