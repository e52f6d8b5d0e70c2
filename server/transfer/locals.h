/* locals.h - the checkpoints in a local folder, one to each folder in it. */
#ifndef TARN_TRANSFER_LOCALS_H
#define TARN_TRANSFER_LOCALS_H

#include "server/transfer/tree.h"

struct local {
    const char *name;
    bool is_marked;
    int64_t stamp_ns; /* when the marker was written; without one, when the folder was */
};

struct locals {
    struct arena arena;
    const char *marker;
    VECTOR(struct local) folders; /* oldest first */
};

/* `marker` must be set. */
int locals_read(const struct descriptor *folder, struct locals *locals, struct error *err) MUST_CHECK;
int locals_read_tree(const struct transfer *transfer, const struct descriptor *folder, const char *name,
                     struct tree *tree, struct error *err) MUST_CHECK;
void locals_release(struct locals *locals);

#endif
