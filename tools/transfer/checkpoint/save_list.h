/* save_list.h - the entries of a local folder that may be checkpoints: its folders and files. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_SAVE_LIST_H
#define TOOLS_TRANSFER_CHECKPOINT_SAVE_LIST_H

#include "tools/transfer/copy/folder.h"

struct save_entry {
    const char *name;
    struct file_state state;
};

struct save_list {
    struct arena arena;
    VECTOR(struct save_entry) entries; /* oldest first */
};

int save_list_read(const struct descriptor *folder, struct save_list *saves, struct error *err) MUST_CHECK;
void save_list_release(struct save_list *saves);

#endif
