/* stage_log.h - which files `stage` put into a folder, and from where: JSON lines that all runs append to.
 *
 * A file is entered, durably, before it gets its name, and is known again by its inode, birth, size and
 * modification time. So the stage log never vouches for a file that someone else wrote. Thread-safe. */
#ifndef TOOLS_TRANSFER_DATASET_STAGE_LOG_H
#define TOOLS_TRANSFER_DATASET_STAGE_LOG_H

#include "tarn/base/hash.h"
#include "tools/transfer/copy/sync_queue.h"

struct staged {
    const char *source; /* "BUCKET/PREFIX/" */
    const char *etag;
    uint64_t size, inode;
    int64_t born_ns, modified_ns;
};

struct stage_log_entry {
    const char *path;
    /* A run may die between entering a file and renaming it, so the one before still counts. NULL for none.
     */
    const struct staged *latest, *earlier;
};

struct stage_log {
    struct transfer *transfer;
    const struct descriptor *folder;
    struct descriptor run_lock, file;
    struct mutex lock;
    struct arena arena;
    struct map by_path;
    VECTOR(struct stage_log_entry *) entries;
    VECTOR(const char *) removed; /* the paths that this run has unlinked */
    uint64_t read_bytes, line_count;
    const char *last_source;
};

/* Runs share the folder, but one that is `alone` waits for the others and keeps them out. A dry run only
 * reads. */
int stage_log_open(struct stage_log *log, struct transfer *transfer, const struct descriptor *folder,
                   bool alone, struct error *err) MUST_CHECK;
void stage_log_release(struct stage_log *log);

/* Reads what other runs have entered. */
int stage_log_catch_up(struct stage_log *log, struct error *err) MUST_CHECK;

enum standing {
    STANDING_ABSENT,
    STANDING_STAGED,
    STANDING_ALTERED, /* staged, and then written to */
    STANDING_FOREIGN,
};

struct stage_finding {
    enum standing standing;
    struct file_state state;
    const struct staged *staged; /* for the middle two; it lasts as long as the stage log */
};

/* What has the name now. ERR_CONFLICT if a file or a link is where the path needs a folder. */
int stage_log_examine(struct stage_log *log, const char *path, struct stage_finding *out,
                      struct error *err) MUST_CHECK;
/* Enters and names the files whose outcome is 0, or sets their outcome. An altered file of that name is moved
 * to DISPLACED_FOLDER; a foreign one is ERR_CONFLICT. */
void stage_log_publish(struct stage_log *log, const char *source, struct downloaded *batch, size_t count);
/* Removes the file if it is still that one, and unaltered. Returns 1 if it did. */
int stage_log_remove(struct stage_log *log, const char *path, const struct staged *staged,
                     struct error *err) MUST_CHECK;
/* Makes the removals durable. No other thread may be at work. */
int stage_log_sync_removals(const struct stage_log *log, struct error *err) MUST_CHECK;

#endif
