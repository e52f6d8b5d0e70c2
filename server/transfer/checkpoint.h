/* checkpoint.h - what the lake holds of one checkpoint, or of all under a prefix.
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
bool checkpoint_is_rank_path(struct slice path);
/* ERR_INVALID if it cannot be a checkpoint's name. */
int checkpoint_check_name(const char *name, struct error *err) MUST_CHECK;

struct summary {
    const char *name;
    bool is_ours; /* it has something in STATE_FOLDER */
    bool confirmed, active, pruning;
    char flaw[ERROR_MESSAGE_BYTES];
    uint64_t files, bytes;
    int64_t order, saved_ms, committed_ms;
};

struct inventory {
    struct arena arena;
    VECTOR(struct summary) checkpoints; /* the most recently committed first, those without a manifest last */
};

void inventory_release(struct inventory *survey);
int survey_take(struct transfer *transfer, struct location lake, struct inventory *out,
                struct error *err) MUST_CHECK;
struct summary *survey_find(const struct inventory *survey, const char *name);

/* Deletes the confirmed checkpoints that are older than `name` and not among the newest `keep`, and finishes
 * prunings that were cut off. It does nothing unless `name` is confirmed; a dry run takes it to be the newest
 * if it is not. */
int checkpoints_prune(struct transfer *transfer, struct location lake, const char *name, uint64_t keep,
                      json_t *result, struct error *err) MUST_CHECK;

#endif
