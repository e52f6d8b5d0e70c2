/* list.c - the checkpoints of a local folder and of the lake, side by side. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "server/transfer/inventory.h"
#include "server/transfer/locals.h"

static json_t *add_row(json_t *rows, const char *name, const char *state, bool is_local, uint64_t files,
                       uint64_t bytes)
{
    json_t *row = json_object();

    result_set_text(row, "name", name);
    result_set_text(row, "state", state);
    json_object_set_new(row, "local", json_boolean(is_local));
    result_set_count(row, "files", files);
    result_set_count(row, "bytes", bytes);
    json_array_append_new(rows, row);
    return row;
}

static void add_lake_row(json_t *rows, const struct summary *summary, bool is_local)
{
    const char *state = summary->confirmed ? "confirmed" : summary->active ? "transferring" : "incomplete";
    json_t *row = add_row(rows, summary->name, state, is_local, summary->files, summary->bytes);

    if (summary->confirmed)
        result_set_count(row, "committed_ms", (uint64_t)summary->committed_ms);
    else if (summary->flaw[0] || !summary->is_ours)
        result_set_text(row, "detail", summary->is_ours ? summary->flaw : "not written by tarn archive");
}

static bool is_among(const struct locals *locals, const char *name)
{
    for (size_t i = 0; i < locals->folders.count; i++)
        if (strcmp(locals->folders.items[i].name, name) == 0)
            return true;
    return false;
}

/* The folder may also be one checkpoint, as it is for `archive` itself. Then `folder` becomes its parent. */
static int find_locals(struct transfer *transfer, const char *path, const struct inventory *inventory,
                       struct descriptor *folder, struct locals *locals, struct error *err)
{
    struct file_state marker;

    if (folder_open(transfer, path, FOLDER_READ, folder, err) < 0 ||
        file_state_at(folder->fd, locals->marker, true, &marker, err) < 0 ||
        locals_read(folder, locals, err) < 0)
        return err->code;
    char *resolved = realpath(path, NULL);
    const char *name = arena_string(&locals->arena, slice_from(resolved ? path_leaf(resolved) : ""));
    free(resolved);
    if (marker.kind == FILE_ABSENT && !inventory_find(inventory, name))
        return 0;
    locals->folders.count = 0;
    *ARENA_PUSH(&locals->arena, &locals->folders) = (struct local){.name = name};
    return descriptor_take(folder, openat(folder->fd, "..", O_PATH | O_CLOEXEC))
               ? 0
               : local_failure(err, "open the parent of", path);
}

int transfer_list(struct transfer *transfer, const char *folder, struct location lake, const char *marker,
                  json_t *result, struct error *err)
{
    SCOPED(inventory) inventory = {0};
    SCOPED(descriptor) parent = {0};
    SCOPED(locals) locals = {.marker = marker};
    json_t *rows = json_array();

    json_object_set_new(result, "checkpoints", rows);
    if (inventory_take(transfer, lake, &inventory, err) < 0 ||
        (folder && find_locals(transfer, folder, &inventory, &parent, &locals, err) < 0))
        return err->code;
    for (int confirmed = 1; confirmed >= 0; confirmed--)
        for (size_t i = inventory.checkpoints.count; i-- > 0;)
            if (inventory.checkpoints.items[i].confirmed == confirmed)
                add_lake_row(rows, &inventory.checkpoints.items[i],
                             is_among(&locals, inventory.checkpoints.items[i].name));
    for (size_t i = 0; i < locals.folders.count; i++) {
        SCOPED(tree) tree = {0};
        const char *name = locals.folders.items[i].name;

        if (inventory_find(&inventory, name))
            continue;
        int code = locals_read_tree(transfer, &parent, name, &tree, err);
        json_t *row = add_row(rows, name, "local", true, tree.files.count, tree.bytes);
        if (code < 0)
            result_set_text(row, "detail", err->message);
    }
    return 0;
}
