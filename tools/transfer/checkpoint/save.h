/* save.h - a checkpoint on the local disk, a folder or a single file, as it was at one moment. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_SAVE_H
#define TOOLS_TRANSFER_CHECKPOINT_SAVE_H

#include "tools/transfer/checkpoint/layouts.h"
#include "tools/transfer/copy/tree.h"

struct save {
    const char *name; /* in the lake */
    const char *leaf; /* in `parent` */
    struct descriptor parent;
    struct descriptor folder; /* what the tree's paths start at */
    bool is_file;
    /* From save_read. */
    struct tree tree;
    uint64_t stamp;     /* changes with any file */
    int64_t touched_ms; /* when a file was last written */
    /* From save_inspect. */
    struct layout layout;
    int64_t begun_ms, written_ms; /* when the trainer began it, and when it finished */
    uint64_t largest_bytes;       /* of a file that was there by then */
    uint64_t fingerprint;         /* of the paths, sizes and times of what the trainer wrote */
};

void save_release(struct save *save);
/* Follows a link, but keeps its name. */
int save_open(const struct transfer *transfer, const char *path, struct save *save,
              struct error *err) MUST_CHECK;
/* ERR_CONFLICT while a restore into it has not finished. */
int save_read(const struct transfer *transfer, struct save *save, struct error *err) MUST_CHECK;
/* With a `marker`, that file alone says whether it is finished. */
int save_inspect(struct save *save, const char *marker, bool is_share, struct error *err) MUST_CHECK;
/* Whether the file came after the save, and is a report or small beside the trainer's files. */
bool save_is_late(const struct save *save, const struct tree_file *file);
/* A file that some process on this machine has open for writing, or NULL. Not every file system tells. */
const char *save_find_open_file(const struct save *save);
/* ERR_CONFLICT if it is no longer as it was read. */
int save_check(const struct transfer *transfer, const struct save *save, struct error *err) MUST_CHECK;

#endif
