#include "tools/transfer/checkpoint/save_list.h"

#include <stdlib.h>
#include <string.h>

void save_list_release(struct save_list *saves)
{
    arena_release(&saves->arena);
}

/* Links such as "latest" would only repeat a checkpoint, and what is hidden is someone's work in progress. */
static int take_entry(void *context, int fd, const char *name, struct error *err)
{
    struct save_list *saves = context;
    struct file_state state;

    if (file_state_at(fd, name, false, &state, err) < 0)
        return err->code;
    if (name[0] == '.' || (state.kind != FILE_FOLDER && state.kind != FILE_REGULAR))
        return 0;
    struct save_entry local = {arena_string(&saves->arena, slice_from(name)), state};
    *ARENA_PUSH(&saves->arena, &saves->entries) = local;
    return 0;
}

static int compare_oldest_first(const void *a, const void *b)
{
    const struct save_entry *first = a, *second = b;

    if (first->state.modified_ns != second->state.modified_ns)
        return first->state.modified_ns < second->state.modified_ns ? -1 : 1;
    return strverscmp(first->name, second->name);
}

int save_list_read(const struct descriptor *folder, struct save_list *saves, struct error *err)
{
    if (folder_each(folder, ".", take_entry, saves, err) < 0)
        return err->code;
    if (saves->entries.count > 1)
        qsort(saves->entries.items, saves->entries.count, sizeof(struct save_entry), compare_oldest_first);
    return 0;
}
