/* download.h - turns objects into files, by parallel range reads. A file gets its name only when it is whole,
 * verified and synced. */
#ifndef TOOLS_TRANSFER_COPY_DOWNLOAD_H
#define TOOLS_TRANSFER_COPY_DOWNLOAD_H

#include "tools/transfer/copy/sync_queue.h"

struct wanted {
    const struct remote_object *object; /* its path is also the file's */
    const struct checksum *crc;         /* if it is known; else the store is asked for a checksum */
};

struct download_plan {
    struct location source;
    const struct descriptor *folder;
    const char *partial_folder; /* inside it */
    const char *verb;
    VECTOR(struct wanted) files; /* in an arena */
    void *context;
    /* All are called from many threads. Asked once the lock is held: 1 if another run has done it. May be
     * NULL. */
    int (*is_done)(void *context, const struct remote_object *object, struct error *err);
    /* Names the files whose outcome is 0, or sets their outcome. */
    void (*publish)(void *context, struct downloaded *batch, size_t count);
    /* Returns 0 if the other files should go on. May be NULL. */
    int (*failed)(void *context, const struct remote_object *object, struct error *err);
    /* Counts the files for which the store had no checksum. */
    atomic_uint_least64_t unverified;
};

int download_all(struct transfer *transfer, struct download_plan *plan, struct error *err) MUST_CHECK;

#endif
