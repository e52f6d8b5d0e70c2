/* download.h - turns objects into files, by parallel range reads.
 *
 * A file grows under a name of our own, locked against other runs. It gets its real name only when it is
 * whole, verified and synced. Until then a stamp for each finished piece follows its content. A later run
 * takes a piece over only if its bytes still match the stamp, so stamps need no sync. */
#ifndef TARN_TRANSFER_DOWNLOAD_H
#define TARN_TRANSFER_DOWNLOAD_H

#include "server/transfer/folder.h"
#include "server/transfer/lake.h"

struct wanted {
    const struct lake_object *object; /* its path is also the file's */
    struct checksum crc;              /* if it is known; else the store is asked for a proof */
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
    int (*is_done)(void *context, const struct lake_object *object, struct error *err);
    /* Renames the finished file. */
    int (*publish)(void *context, const struct lake_object *object, const char *partial_path,
                   const struct file_state *state, struct error *err);
    /* Returns 0 if the other files should go on. May be NULL. */
    int (*failed)(void *context, const struct lake_object *object, struct error *err);
    /* Counts the files for which the store had no checksum. */
    atomic_uint_least64_t unverified;
};

int download_all(struct transfer *transfer, struct download_plan *plan, struct error *err) MUST_CHECK;
/* The name that a file has in the partial folder. */
const char *download_partial_name(struct arena *arena, struct slice path);

#endif
