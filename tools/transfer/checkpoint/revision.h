/* revision.h - how the files of two manifests under one name relate: the same save, a later one, or what is
 * left of one. Pure. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_REVISION_H
#define TOOLS_TRANSFER_CHECKPOINT_REVISION_H

#include "tools/transfer/checkpoint/manifest.h"

struct revision {
    /* The path of one such file each, or NULL. */
    const char *changed; /* it has other bytes, and was part of the save */
    const char *lost, *added;
    bool is_later;    /* by the local files' times */
    bool is_new_save; /* else the same one, whatever has come or gone since */
};

/* `own` needs the CRC of each file that has the size of the one in `base`. Only the files that `share` names
 * can be lost; it may be NULL. */
struct revision revision_between(const struct manifest *base, const struct manifest *share,
                                 const struct manifest *own);
/* A file of `share` that `own` lacks, or NULL. */
const char *revision_find_lost(const struct manifest *share, const struct manifest *own);

/* Whether two ranks took part in the same attempt, as far as their arguments tell. */
bool ranks_share_attempt(const struct manifest *a, const struct manifest *b);
/* Whether they wrote their files at about the same time. */
bool ranks_overlap(const struct manifest *a, const struct manifest *b);

/* Text and pictures, such as eval.json. People and evaluations add them long after a save. */
bool path_is_report(const char *path);

#endif
