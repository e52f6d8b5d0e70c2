/* folders.c - where each drive and store lies: its mount, its file system and its disk. */
#include <errno.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "tarn/base/text.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/disks.h"

#define FIX_MOUNT "mount the disk there, and add it to /etc/fstab"
#define FREE_PERCENT_MIN 5

struct folder {
    const char *path;
    bool is_store;
    dev_t device;
    struct disks disks; /* none if it is missing */
};

static bool check_mount(struct folder *folder, struct checkup *checkup)
{
    struct topic topic = {checkup, "mount", folder->path};
    struct stat status;
    struct statfs space;

    if (stat(folder->path, &status) < 0 || statfs(folder->path, &space) < 0) {
        report_failure(topic, FIX_MOUNT "; the server's user must be able to reach it", "%s",
                       strerror(errno));
        return false;
    }
    if (!S_ISDIR(status.st_mode)) {
        report_failure(topic, "name the folder where the disk is mounted", "it is not a folder");
        return false;
    }
    folder->device = status.st_dev;
    folder->disks = disks_under(status.st_dev, &checkup->arena);

    struct short_text free = text_size(space.f_bavail * (uint64_t)space.f_frsize);
    if (space.f_type == TMPFS_MAGIC || space.f_type == RAMFS_MAGIC)
        report_failure(topic, FIX_FORMAT, "it is in memory, and a restart of the machine empties it");
    else if (space.f_type != XFS_SUPER_MAGIC && space.f_type != EXT4_SUPER_MAGIC)
        report_warning(topic, FIX_FORMAT, "its file system is neither XFS nor ext4");
    else if (space.f_bavail * 100 < space.f_blocks * FREE_PERCENT_MIN)
        report_warning(topic, "free some space, or add drives", "only %s is free", free.text);
    else
        report_ok(topic, "%s on %s, %s free", space.f_type == XFS_SUPER_MAGIC ? "XFS" : "ext4",
                  folder->disks.names.items[0], free.text);
    return true;
}

static void check_root_disk(const struct folder *folder, const struct folder *root, struct checkup *checkup)
{
    struct topic topic = {checkup, "root-disk", folder->path};
    const char *disk = disks_shared(&folder->disks, &root->disks);

    if (!disk)
        report_ok(topic, "not on the root disk");
    else if (folder->is_store)
        report_warning(topic, "give the store an SSD of its own",
                       "on the root disk, %s: installing the system anew would erase it", disk);
    else if (folder->device == root->device)
        report_failure(topic, FIX_MOUNT, "on the root file system: its disk is probably not mounted");
    else
        report_warning(topic, "give the drive a disk of its own", "on the root disk, %s", disk);
}

/* Drives come before stores, so a pair of a drive and a store is reported at the store. */
static void check_own_device(const struct folder *folders, size_t index, struct checkup *checkup)
{
    const struct folder *folder = &folders[index];
    struct topic topic = {checkup, "shared-device", folder->path};

    for (size_t i = index; i-- > 0;) {
        const char *disk = disks_shared(&folder->disks, &folders[i].disks);

        if (!disk)
            continue;
        if (folder->is_store == folders[i].is_store)
            report_failure(topic, "give each a disk of its own, or name only one of them",
                           "shares %s with %s: one failure would take both", disk, folders[i].path);
        else
            report_warning(topic, "put the store on an SSD",
                           "shares %s with the drive %s: records will wait behind data", disk,
                           folders[i].path);
        return;
    }
    report_ok(topic, "shares no disk with the folders before it");
}

/* In a cluster, the other nodes hold the replicas. A single node makes up the missing ones on its drives. */
static void check_store_count(const struct cluster_options *options, struct checkup *checkup)
{
    struct topic topic = {checkup, "store-count", "this node"};
    struct profile profile = options->defaults.profile;

    if (options->etcd.url_count > 0 || options->meta_count == 0)
        return;
    if (profile.k > 0 ? profile.m == 0 : options->drive_count == 1)
        report_warning(
            topic, "give the node several drives, and a profile with parity",
            "without parity each record is in one store, as each object is on its drives only once");
    else if (options->meta_count < 3)
        report_warning(topic, "for speed, give it three --meta folders on different SSDs",
                       "the missing stores are made up on the drives, so every write waits for those");
    else
        report_ok(topic, "%zu stores", options->meta_count);
}

void check_folders(const struct cluster_options *options, struct checkup *checkup)
{
    size_t count = options->drive_count + options->meta_count;
    struct folder *folders = ARENA_ARRAY(&checkup->arena, struct folder, count);
    struct folder root = {0};
    struct stat status;

    if (stat("/", &status) == 0)
        root = (struct folder){.device = status.st_dev, .disks = disks_under(status.st_dev, &checkup->arena)};
    for (size_t i = 0; i < count; i++) {
        struct folder *folder = &folders[i];

        folder->is_store = i >= options->drive_count;
        folder->path =
            folder->is_store ? options->meta_paths[i - options->drive_count] : options->drive_paths[i];
        if (!check_mount(folder, checkup))
            continue;
        check_root_disk(folder, &root, checkup);
        check_own_device(folders, i, checkup);
        check_writing(folder->path, folder->is_store, checkup);
    }
    check_store_count(options, checkup);
}
