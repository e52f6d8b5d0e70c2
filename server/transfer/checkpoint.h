/* checkpoint.h - what the lake holds of one checkpoint.
 *
 * A checkpoint is confirmed if it has a manifest, and a listing shows every file as the manifest describes
 * it. So a manifest never vouches for files that anyone has since replaced or deleted. */
#ifndef TARN_TRANSFER_CHECKPOINT_H
#define TARN_TRANSFER_CHECKPOINT_H

#include "server/transfer/manifest.h"

struct checkpoint {
    struct arena arena;
    struct location at;
    struct lake_listing listing;
    struct manifest manifest;
    bool confirmed;
    const char *flaw; /* why a manifest that is there does not confirm it */
    VECTOR(struct manifest) ranks;
};

void checkpoint_release(struct checkpoint *checkpoint);
/* Fills a zeroed or released checkpoint, all but its ranks. */
int checkpoint_load(const struct transfer *transfer, struct location lake, const char *name,
                    struct checkpoint *out, struct error *err) MUST_CHECK;
/* Damaged ones are left out. */
int checkpoint_load_ranks(struct client *client, struct checkpoint *checkpoint, struct error *err) MUST_CHECK;
/* Returns 1 if the listing shows that file. */
int checkpoint_holds(struct client *client, const struct checkpoint *checkpoint,
                     const struct manifest_file *file, struct error *err) MUST_CHECK;
/* ERR_INVALID if it cannot be a checkpoint's name. */
int checkpoint_check_name(const char *name, struct error *err) MUST_CHECK;

#endif
