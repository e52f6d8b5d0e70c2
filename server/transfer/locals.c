#include "server/transfer/locals.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

void locals_release(struct locals *locals)
{
    arena_release(&locals->arena);
}

/* Links such as "latest" would only repeat a checkpoint, and hidden folders are someone's work in progress.
 */
static int take_local(void *context, int fd, const char *name, struct error *err)
{
    struct locals *locals = context;
    struct file_state folder, marker;

    if (file_state_at(fd, name, false, &folder, err) < 0)
        return err->code;
    if (name[0] == '.' || folder.kind != FILE_FOLDER || path_flaw(slice_from(name)))
        return 0;
    bool is_marked = file_state_at(fd, arena_printf(&locals->arena, "%s/%s", name, locals->marker), true,
                                   &marker, err) == 0 &&
                     marker.kind != FILE_ABSENT;
    struct local local = {arena_string(&locals->arena, slice_from(name)), is_marked,
                          (is_marked ? marker : folder).modified_ns};
    *ARENA_PUSH(&locals->arena, &locals->folders) = local;
    return 0;
}

static int compare_oldest_first(const void *a, const void *b)
{
    const struct local *first = a, *second = b;

    if (first->stamp_ns != second->stamp_ns)
        return first->stamp_ns < second->stamp_ns ? -1 : 1;
    return strverscmp(first->name, second->name);
}

int locals_read(const struct descriptor *folder, struct locals *locals, struct error *err)
{
    if (folder_each(folder, ".", take_local, locals, err) < 0)
        return err->code;
    if (locals->folders.count > 1)
        qsort(locals->folders.items, locals->folders.count, sizeof(struct local), compare_oldest_first);
    return 0;
}

int locals_read_tree(const struct transfer *transfer, const struct descriptor *folder, const char *name,
                     struct tree *tree, struct error *err)
{
    SCOPED(descriptor) inner = {0};

    if (!descriptor_take(&inner, openat(folder->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)))
        return local_failure(err, "open the folder", name);
    return tree_read(transfer, &inner, tree, err);
}
