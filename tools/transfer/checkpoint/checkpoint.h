/* checkpoint.h - what the lake holds of one checkpoint.
 *
 * A checkpoint is confirmed if it has a manifest, and a listing shows every file as the manifest describes
 * it. So a manifest never vouches for files that anyone has since replaced or deleted. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_CHECKPOINT_H
#define TOOLS_TRANSFER_CHECKPOINT_CHECKPOINT_H

#include "tools/transfer/checkpoint/manifest.h"

/* The object that holds a file's bytes. */
struct placement {
    const struct remote_object *object; /* NULL if there is none */
    /* Another tool wrote it: the size is right, but only reading it all would show that the bytes are. */
    bool is_unverified;
};

struct checkpoint {
    struct arena arena;
    struct location at;
    struct remote_listing listing;
    struct manifest manifest;
    struct placement *placements; /* for each file of the manifest */
    bool confirmed, is_unverified;
    const char *flaw; /* why a manifest that is there does not confirm it */
    uint64_t read_bytes;
    VECTOR(struct manifest) ranks;
};

void checkpoint_release(struct checkpoint *checkpoint);
/* Fills a zeroed or released checkpoint, all but its ranks. */
int checkpoint_load(const struct transfer *transfer, struct location remote, const char *name,
                    struct checkpoint *out, struct error *err) MUST_CHECK;
/* If a pruning is about to delete the loaded checkpoint, gives that a moment to end, and loads it again. */
int checkpoint_await_pruning(const struct transfer *transfer, struct location remote, const char *name,
                             struct checkpoint *out, struct error *err) MUST_CHECK;
/* Damaged ones are left out. */
int checkpoint_load_ranks(struct client *client, struct checkpoint *checkpoint, struct error *err) MUST_CHECK;
/* Looks for the file in the listing: at its own path, or else at its incoming one. */
int checkpoint_locate(struct client *client, struct checkpoint *checkpoint, const struct manifest_file *file,
                      struct placement *out, struct error *err) MUST_CHECK;
/* Where the manifest's file of the same path is, if it has the same bytes. */
struct placement checkpoint_placement_of(const struct checkpoint *checkpoint,
                                         const struct manifest_file *file);
/* Whether it is confirmed, and has each of these files as it is. */
bool checkpoint_covers(const struct checkpoint *checkpoint, const struct manifest *own);
/* Whether the object at the file's path still has the ETag that a manifest gives. */
bool checkpoint_has_object(const struct checkpoint *checkpoint, const struct manifest_file *file);
bool is_incoming(const struct remote_object *object);
/* How many objects a checkpoint's listing may have beyond the run's files_max. */
uint64_t checkpoint_spare_objects(const struct transfer *transfer);
/* ERR_INVALID if it cannot be a checkpoint's name. */
int checkpoint_check_name(const char *name, struct error *err) MUST_CHECK;

#endif
