/* tree.h - the files that a command reads from a local folder, as they were at one moment. */
#ifndef TOOLS_TRANSFER_COPY_TREE_H
#define TOOLS_TRANSFER_COPY_TREE_H

#include "tools/transfer/copy/folder.h"

struct tree_file {
    const char *path;
    struct file_state state;
};

struct tree {
    struct arena arena;
    VECTOR(struct tree_file) files; /* on the heap, in order of path */
    uint64_t bytes;
    VECTOR(const char *) empty_folders; /* in the arena */
};

void tree_release(struct tree *tree);
/* Follows symbolic links, and leaves out STATE_FOLDER. What cannot become an object is an error. */
int tree_read(const struct transfer *transfer, const struct descriptor *folder, struct tree *tree,
              struct error *err) MUST_CHECK;

/* These give ERR_CONFLICT if the file, or anything in the tree, is no longer as it was. */
int tree_open_file(const struct descriptor *folder, const struct tree_file *file, struct open_file *out,
                   struct error *err) MUST_CHECK;
int tree_check_file(const struct descriptor *folder, const struct tree_file *file,
                    struct error *err) MUST_CHECK;
int tree_check(const struct transfer *transfer, const struct descriptor *folder, const struct tree *tree,
               struct error *err) MUST_CHECK;

#endif
