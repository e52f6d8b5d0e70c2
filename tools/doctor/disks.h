/* disks.h - the whole disks under a file system, through partitions, LVM, encryption and md. */
#ifndef TOOLS_DOCTOR_DISKS_H
#define TOOLS_DOCTOR_DISKS_H

#include <sys/types.h>

#include "tarn/base/memory.h"

struct disks {
    VECTOR(const char *) names;
};

/* A file system with no block device of its own, as tmpfs or ZFS, counts as one disk, named by its number. */
struct disks disks_under(dev_t device, struct arena *arena);
/* One that is in both, or NULL. */
const char *disks_shared(const struct disks *a, const struct disks *b);

#endif
