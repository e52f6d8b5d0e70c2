/* locals.h - the entries of a local folder that may be checkpoints: its folders and files. */
#ifndef TARN_TRANSFER_LOCALS_H
#define TARN_TRANSFER_LOCALS_H

#include "server/transfer/folder.h"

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
