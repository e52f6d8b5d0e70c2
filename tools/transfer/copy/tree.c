#include "tools/transfer/copy/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* No key is longer. It also ends a walk that links lead in circles. */
#define PATH_BYTES_MAX 1024

struct tree_walk {
    const struct transfer *transfer;
    const struct descriptor *folder;
    struct tree *tree;
    const char *above; /* empty, or ends with '/' */
};

static int take_entry(void *context, int fd, const char *name, struct error *err)
{
    const struct tree_walk *walk = context;
    struct tree *tree = walk->tree;
    struct tree_file file = {.path = arena_printf(&tree->arena, "%s%s", walk->above, name)};
    const char *flaw =
        strlen(file.path) > PATH_BYTES_MAX ? "it is too long" : path_flaw(slice_from(file.path));

    if (strcmp(file.path, STATE_FOLDER) == 0)
        return 0;
    if (flaw)
        return error_set(err, ERR_INVALID, "a path cannot become a key, since %s: '%s'", flaw, file.path);
    if (file_state_at(fd, name, true, &file.state, err) < 0)
        return err->code;
    if (file.state.kind == FILE_FOLDER) {
        struct tree_walk below = {walk->transfer, walk->folder, tree,
                                  arena_printf(&tree->arena, "%s/", file.path)};
        size_t found = tree->files.count + tree->empty_folders.count;

        if (folder_each(walk->folder, file.path, take_entry, &below, err) < 0)
            return err->code;
        if (tree->files.count + tree->empty_folders.count > found)
            return 0;
        *ARENA_PUSH(&tree->arena, &tree->empty_folders) = file.path;
        return transfer_admit_file(walk->transfer, tree->empty_folders.count - 1, err);
    }
    if (file.state.kind == FILE_ABSENT)
        return error_set(err, ERR_CONFLICT, "'%s' is a broken link, or changed while it was being read",
                         file.path);
    if (file.state.kind != FILE_REGULAR)
        return error_set(err, ERR_INVALID, "'%s' is neither a file nor a folder", file.path);
    if (transfer_admit_file(walk->transfer, tree->files.count, err) < 0)
        return err->code;
    *VECTOR_PUSH(&tree->files) = file;
    tree->bytes += file.state.size;
    return 0;
}

static int compare_files(const void *a, const void *b)
{
    return strcmp(((const struct tree_file *)a)->path, ((const struct tree_file *)b)->path);
}

int tree_read(const struct transfer *transfer, const struct descriptor *folder, struct tree *tree,
              struct error *err)
{
    if (folder_each(folder, ".", take_entry, &(struct tree_walk){transfer, folder, tree, ""}, err) < 0)
        return err->code;
    if (tree->files.count > 1)
        qsort(tree->files.items, tree->files.count, sizeof *tree->files.items, compare_files);
    return 0;
}

void tree_release(struct tree *tree)
{
    free(tree->files.items);
    arena_release(&tree->arena);
}

/* The change time also shows a writer that put the modification time back. */
static bool is_unchanged(const struct file_state *before, const struct file_state *now)
{
    return before->kind == now->kind && before->inode == now->inode && before->size == now->size &&
           before->modified_ns == now->modified_ns && before->changed_ns == now->changed_ns;
}

int tree_check_file(const struct descriptor *folder, const struct tree_file *file, struct error *err)
{
    struct file_state now;

    if (file_state_at(folder->fd, file->path, true, &now, err) < 0)
        return err->code;
    return is_unchanged(&file->state, &now) ? 0 : file_changed(err, file->path);
}

int tree_open_file(const struct descriptor *folder, const struct tree_file *file, struct open_file *out,
                   struct error *err)
{
    out->path = file->path;
    if (!descriptor_take(&out->descriptor, openat(folder->fd, file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)))
        return errno == ENOENT ? file_changed(err, file->path) : local_failure(err, "open", file->path);
    return tree_check_file(folder, file, err);
}

int tree_check(const struct transfer *transfer, const struct descriptor *folder, const struct tree *tree,
               struct error *err)
{
    SCOPED(tree) now = {0};

    if (tree_read(transfer, folder, &now, err) < 0)
        return err->code;
    for (size_t i = 0; i < MAX(tree->files.count, now.files.count); i++) {
        const struct tree_file *before = i < tree->files.count ? &tree->files.items[i] : NULL;
        const struct tree_file *after = i < now.files.count ? &now.files.items[i] : NULL;
        int order = !before ? 1 : !after ? -1 : compare_files(before, after);

        if (order != 0)
            return error_set(err, ERR_CONFLICT, "the folder changed while it was being read: '%s' %s",
                             (order < 0 ? before : after)->path, order < 0 ? "went away" : "appeared");
        if (!is_unchanged(&before->state, &after->state))
            return file_changed(err, before->path);
    }
    return 0;
}
