/* save_list.h - the entries of a local folder that may be checkpoints: its folders and files. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_SAVE_LIST_H
#define TOOLS_TRANSFER_CHECKPOINT_SAVE_LIST_H

#include "tools/transfer/copy/folder.h"

struct local {
    const char *name;
    struct file_state state;
};

struct locals {
    struct arena arena;
    VECTOR(struct local) entries; /* oldest first */
};

int locals_read(const struct descriptor *folder, struct locals *locals, struct error *err) MUST_CHECK;
void locals_release(struct locals *locals);

#endif
