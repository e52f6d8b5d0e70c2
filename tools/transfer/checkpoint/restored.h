/* restored.h - switches a local folder from the checkpoint that it holds to another, whose files are ready.
 *
 * The folder keeps the manifest of its last restore, which tells those files from the user's own. The files
 * that the new checkpoint lacks go first, then that record is replaced, and then the new files get their
 * names, markers last. So after a crash the record still names every file that a restore put there. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_RESTORED_H
#define TOOLS_TRANSFER_CHECKPOINT_RESTORED_H

#include "tools/transfer/checkpoint/manifest.h"

#define RESTORED_PATH STATE_FOLDER "/restored.json"

struct restored {
    struct transfer *transfer;
    const struct descriptor *folder;
    const struct manifest *manifest; /* the new checkpoint's */
    /* The caller sets the above, and zeroes the rest. */
    struct arena arena;
    VECTOR(const struct manifest_file *) stale; /* of the last restore, and not of this one */
    uint64_t stale_bytes;
    struct manifest_paths stale_folders;
};

void restored_release(struct restored *restored);
/* Reads the record, and finds the stale files. */
int restored_read(struct restored *restored, struct error *err) MUST_CHECK;
/* Those that have been edited since are moved aside instead. */
int restored_remove_stale(struct restored *restored, struct error *err) MUST_CHECK;
/* Each file that `is_ready` lies at its ready path, and the others are in place. */
int restored_switch(struct restored *restored, const bool *is_ready, struct error *err) MUST_CHECK;

/* Where a verified file waits, in RESTORING_FOLDER. */
const char *restored_ready_path(struct arena *arena, const char *path);
/* Whether loaders take the file for a sign that the checkpoint is whole. */
bool restored_is_marker(const struct manifest *manifest, const char *path);
/* Returns 1 if `path`, which is in that state, has the file's bytes. Thread-safe. */
int restored_has_bytes(const struct descriptor *folder, const char *path, const struct file_state *state,
                       const struct manifest_file *file, struct error *err) MUST_CHECK;
/* Writes the manifest's pointer into the folder above the checkpoint's. */
int restored_write_pointer(const struct restored *restored, const struct descriptor *above,
                           struct error *err) MUST_CHECK;

#endif
