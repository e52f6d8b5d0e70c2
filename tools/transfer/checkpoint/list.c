/* list.c - the checkpoints of a local folder and of the lake, side by side. */
#include "tools/transfer/checkpoint/inventory.h"
#include "tools/transfer/checkpoint/save.h"
#include "tools/transfer/checkpoint/save_list.h"

struct lister {
    struct transfer *transfer;
    const char *marker;
    struct inventory inventory;
    struct map rows_by_name;
    json_t *rows;
};

static void lister_release(struct lister *lister)
{
    map_release(&lister->rows_by_name);
    inventory_release(&lister->inventory);
}

static json_t *add_row(struct lister *lister, const char *name, const char *state, uint64_t files,
                       uint64_t bytes)
{
    json_t *row = json_object();

    result_set_text(row, "name", name);
    result_set_text(row, "state", state);
    json_object_set_new(row, "local", json_false());
    result_set_count(row, "files", files);
    result_set_count(row, "bytes", bytes);
    json_array_append_new(lister->rows, row);
    map_put(&lister->rows_by_name, slice_from(name), row);
    return row;
}

static json_t *add_remote_row(struct lister *lister, const struct summary *summary)
{
    const char *state = summary->confirmed ? "confirmed" : summary->active ? "transferring" : "incomplete";
    json_t *row = add_row(lister, summary->key.name, state, summary->files, summary->bytes);
    const struct summary *conflict = inventory_find_conflict(&lister->inventory, summary);

    if (summary->pinned)
        json_object_set_new(row, "pinned", json_true());
    if (conflict)
        result_set_text(row, "conflicts_with", conflict->key.name);
    if (summary->confirmed) {
        result_set_count(row, "saved_ms", (uint64_t)summary->key.saved_ms);
        result_set_count(row, "committed_ms", (uint64_t)summary->key.committed_ms);
    }
    if (summary->flaw[0] || !summary->is_ours)
        result_set_text(row, "detail", summary->is_ours ? summary->flaw : "not written by tarn archive");
    else if (summary->key.is_unfinished)
        result_set_text(row, "detail", "it did not look finished when it was archived");
    else if (summary->is_unverified)
        result_set_text(row, "detail", "copied by another tool; a restore will check its bytes");
    return row;
}

static void add_remote_rows(struct lister *lister)
{
    const struct summary *summaries = lister->inventory.checkpoints.items;
    json_t *latest = NULL;

    for (size_t i = lister->inventory.checkpoints.count; i-- > 0;)
        if (summaries[i].confirmed)
            latest = add_remote_row(lister, &summaries[i]);
    if (latest)
        json_object_set_new(latest, "latest", json_true());
    for (size_t i = lister->inventory.checkpoints.count; i-- > 0;)
        if (!summaries[i].confirmed)
            add_remote_row(lister, &summaries[i]);
}

static void add_local(struct lister *lister, const char *path, const char *name)
{
    SCOPED(save) save = {0};
    json_t *row = map_get(&lister->rows_by_name, slice_from(name));
    struct error err;

    if (!row) {
        bool is_read = save_open(lister->transfer, path, &save, &err) == 0 &&
                       save_read(lister->transfer, &save, &err) == 0 &&
                       save_inspect(&save, lister->marker, false, &err) == 0;

        if (is_read && save.is_file && save.layout.state == LAYOUT_NONE)
            return;
        row = add_row(lister, name, "local", save.tree.files.count, save.tree.bytes);
        if (!is_read || save.layout.state < LAYOUT_UNMARKED)
            result_set_text(row, "detail", is_read ? save.layout.reason : err.message);
    }
    json_object_set_new(row, "local", json_true());
}

/* The folder may also be one checkpoint, as it is for `archive` itself. */
static int add_locals(struct lister *lister, const char *path, struct error *err)
{
    SCOPED(descriptor) folder = {0};
    SCOPED(save_list) saves = {0};
    SCOPED(save) save = {0};

    if (save_open(lister->transfer, path, &save, err) == 0 &&
        (save.is_file || inventory_find(&lister->inventory, save.name) ||
         (save_inspect(&save, lister->marker, false, err) == 0 && save.layout.state == LAYOUT_FINISHED &&
          !slice_is(slice_from(save.layout.marker), "latest")))) {
        add_local(lister, path, save.name);
        return 0;
    }
    if (folder_open(lister->transfer, path, FOLDER_READ, &folder, err) < 0 ||
        save_list_read(&folder, &saves, err) < 0)
        return err->code;
    for (size_t i = 0; i < saves.entries.count; i++) {
        const char *name = saves.entries.items[i].name;

        add_local(lister, arena_printf(&saves.arena, "%s/%s", path, name), name);
    }
    return 0;
}

int transfer_list(struct transfer *transfer, const char *folder, struct location remote, const char *marker,
                  json_t *result, struct error *err)
{
    SCOPED(lister) lister = {.transfer = transfer, .marker = marker, .rows = json_array()};

    json_object_set_new(result, "checkpoints", lister.rows);
    if (inventory_take(transfer, remote, &lister.inventory, err) < 0)
        return err->code;
    add_remote_rows(&lister);
    return folder ? add_locals(&lister, folder, err) : 0;
}
