#include "server/drive/volume.h"

#include <stdlib.h>
#include <string.h>

#include "server/drive/reservation.h"

#define RESERVE_BYTES_MIN (256 * MIB)
#define RESERVE_BYTES_MAX (32 * GIB)
/* Each may cost a few seeks. */
#define SEGMENTS_PER_CLEANUP 4

static int mount_volume(struct volume *volume, const struct drive_identity *expected, struct arena *arena,
                        struct identity *identity, struct error *err)
{
    struct disk_node node;

    /* A folder that is no drive is not even locked. */
    if (disk_node_at(volume->path, IDENTITY_FILE, &node, err) < 0 ||
        disk_open_path(volume->path, &volume->folder, err) < 0 || disk_lock(volume->folder, err) < 0 ||
        identity_load(volume->folder, arena, identity, err) < 0)
        return err->code;
    if (expected && memcmp(expected->uuid, identity->drive.uuid, sizeof expected->uuid) != 0)
        return error_set(err, ERR_CONFLICT, "another drive is mounted there");
    memcpy(volume->key, identity->key, sizeof volume->key);
    if (disk_check_holes(volume->folder, IDENTITY_FILE, err) < 0 ||
        disk_open_subfolder(volume->folder, SEGMENTS_FOLDER, &volume->segments_folder, err) < 0 ||
        disk_node_of(volume->segments_folder, &volume->segments_node, err) < 0)
        return err->code;
    return segments_recover(volume, err);
}

int volume_open(const char *path, struct queue *queue, struct meters *meters,
                const struct drive_identity *expected, struct arena *arena, struct identity *identity,
                struct volume **out, struct error *err)
{
    struct volume *volume = NEW(struct volume);

    atomic_init(&volume->references, 1);
    volume->path = path;
    volume->queue = queue;
    volume->meters = meters;
    volume->folder = DISK_CLOSED;
    volume->segments_folder = DISK_CLOSED;
    if (mount_volume(volume, expected, arena, identity, err) < 0) {
        volume_unref(volume);
        return err->code;
    }
    *out = volume;
    return 0;
}

struct volume *volume_ref(struct volume *volume)
{
    atomic_fetch_add(&volume->references, 1);
    return volume;
}

void volume_unref(struct volume *volume)
{
    if (!volume || atomic_fetch_sub(&volume->references, 1) > 1)
        return;
    reservations_release(volume);
    segments_release(volume);
    disk_close(volume->segments_folder);
    disk_close(volume->folder);
    free(volume);
}

int volume_check_in_place(struct volume *volume, struct error *err)
{
    struct disk_node node;

    if (disk_node_at(volume->path, IDENTITY_FILE, &node, err) < 0 ||
        disk_node_at(volume->path, SEGMENTS_FOLDER, &node, err) < 0)
        return err->code;
    if (node.device != volume->segments_node.device || node.inode != volume->segments_node.inode)
        return error_set(err, ERR_NOT_FOUND, "its folder was replaced by another");
    return 0;
}

/* Punching a hole can take a block for the file's extent tree, and a store on the drive must go on too. */
static uint64_t reserve_bytes(uint64_t total_bytes)
{
    uint64_t wanted = MAX(total_bytes / 100, RESERVE_BYTES_MIN);
    uint64_t affordable = MIN(total_bytes / 4, RESERVE_BYTES_MAX);

    return MIN(wanted, affordable);
}

int volume_space(struct volume *volume, bool frees_space, struct disk_space *out, struct error *err)
{
    struct disk_space space;

    if (disk_space(volume->segments_folder, &space, err) < 0)
        return err->code;

    uint64_t reserve = reserve_bytes(space.total_bytes) / (frees_space ? 2 : 1);
    reserve += (uint64_t)volume->meters->journal_reserve_bytes;
    space.free_bytes -= MIN(space.free_bytes, reserve);
    *out = space;
    return 0;
}

int volume_check_journal_room(struct volume *volume, uint64_t bytes, struct error *err)
{
    struct disk_space space;

    if (disk_space(volume->segments_folder, &space, err) < 0)
        return err->code;
    if (space.free_bytes < bytes + reserve_bytes(space.total_bytes) / 4)
        return error_set(err, ERR_NO_SPACE, "the drive is full");
    return 0;
}

void *volume_job_new(struct volume *volume, size_t size, int (*run)(struct job *),
                     void (*release)(struct job *))
{
    struct volume_job *job = job_new(volume->queue, size, run, release);

    job->volume = volume_ref(volume);
    return job;
}

void volume_job_release(struct job *job)
{
    volume_unref(((struct volume_job *)job)->volume);
}

static int clean_up(struct job *job)
{
    struct volume *volume = ((struct volume_job *)job)->volume;

    mutex_lock(&volume->lock);
    volume->cleanup_queued = false;
    mutex_unlock(&volume->lock);
    reservations_reap(volume, job);
    segments_revisit(volume, SEGMENTS_PER_CLEANUP);
    segments_tidy(volume);
    return 0;
}

void volume_request_cleanup(struct volume *volume)
{
    LOCK_SCOPE(&volume->lock);

    if (volume->cleanup_queued)
        return;
    volume->cleanup_queued = true;
    job_detach(volume_job_new(volume, sizeof(struct volume_job), clean_up, volume_job_release),
               LANE_BACKGROUND);
}
