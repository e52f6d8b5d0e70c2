#include "tools/transfer/checkpoint/save_list.h"

#include <stdlib.h>
#include <string.h>

void locals_release(struct locals *locals)
{
    arena_release(&locals->arena);
}

/* Links such as "latest" would only repeat a checkpoint, and what is hidden is someone's work in progress. */
static int take_local(void *context, int fd, const char *name, struct error *err)
{
    struct locals *locals = context;
    struct file_state state;

    if (file_state_at(fd, name, false, &state, err) < 0)
        return err->code;
    if (name[0] == '.' || (state.kind != FILE_FOLDER && state.kind != FILE_REGULAR))
        return 0;
    struct local local = {arena_string(&locals->arena, slice_from(name)), state};
    *ARENA_PUSH(&locals->arena, &locals->entries) = local;
    return 0;
}

static int compare_oldest_first(const void *a, const void *b)
{
    const struct local *first = a, *second = b;

    if (first->state.modified_ns != second->state.modified_ns)
        return first->state.modified_ns < second->state.modified_ns ? -1 : 1;
    return strverscmp(first->name, second->name);
}

int locals_read(const struct descriptor *folder, struct locals *locals, struct error *err)
{
    if (folder_each(folder, ".", take_local, locals, err) < 0)
        return err->code;
    if (locals->entries.count > 1)
        qsort(locals->entries.items, locals->entries.count, sizeof(struct local), compare_oldest_first);
    return 0;
}
