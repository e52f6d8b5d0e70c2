/* restore.c - chooses a confirmed checkpoint, and fetches what a folder lacks of it.
 *
 * Loaders take the marker for a sign that the checkpoint is whole. So it is put aside before anything is
 * fetched, and arrives last. Nothing else changes until all files are verified; see restored.h. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tools/transfer/checkpoint/checkpoint.h"
#include "tools/transfer/checkpoint/inventory.h"
#include "tools/transfer/checkpoint/restored.h"
#include "tools/transfer/copy/download.h"
#include "tools/transfer/copy/lock.h"
#include "tools/transfer/copy/parallel.h"

#define LOCK_NAME "lock"
#define LOCK_PATH RESTORING_FOLDER "/" LOCK_NAME
/* A watcher may replace or prune the checkpoint while it is fetched. */
#define TRIES_MAX 5

struct restore {
    struct transfer *transfer;
    const struct restore_request *request;
    const char *name;
    struct arena arena;
    struct checkpoint checkpoint;
    struct descriptor above, folder, lock; /* `above` is open if the folder is the checkpoint's own */
    struct restored restored;
    /* For each file of the manifest. */
    bool *is_needed, *is_fetched;
    struct remote_object *objects;
    atomic_uint_least64_t replaced_bytes;
    struct download_plan plan;
    bool is_intact; /* no restore, this or an earlier one, has half changed the folder */
};

static void restore_release(struct restore *restore)
{
    restored_release(&restore->restored);
    descriptor_release(&restore->lock);
    descriptor_release(&restore->folder);
    descriptor_release(&restore->above);
    checkpoint_release(&restore->checkpoint);
    arena_release(&restore->arena);
}

static int load(struct restore *restore, struct error *err)
{
    const struct checkpoint *checkpoint = &restore->checkpoint;
    struct location remote = restore->request->source;

    if (checkpoint_check_name(restore->name, err) < 0 ||
        checkpoint_load(restore->transfer, remote, restore->name, &restore->checkpoint, err) < 0)
        return err->code;
    if (checkpoint->listing.objects.count == 0)
        return error_set(err, ERR_NOT_FOUND, "there is no checkpoint '%s' in s3://%s/%s", restore->name,
                         remote.bucket, remote.prefix);
    if (!checkpoint->confirmed)
        return error_set(err, checkpoint->flaw ? ERR_CORRUPT : ERR_NOT_FOUND,
                         "the checkpoint '%s' is incomplete: %s", restore->name,
                         checkpoint->flaw ? checkpoint->flaw : "it has no manifest");
    return 0;
}

static int open_folder(struct restore *restore, struct error *err)
{
    struct transfer *transfer = restore->transfer;
    const char *path = restore->request->folder;
    struct file_state restoring;

    if (restore->request->in_subfolder && !restore->checkpoint.manifest.is_file) {
        if (folder_open(transfer, path, FOLDER_WRITE, &restore->above, err) < 0)
            return err->code;
        path = arena_printf(&restore->arena, "%s/%s", path, restore->name);
    }
    if (folder_open(transfer, path, FOLDER_WRITE, &restore->folder, err) < 0 ||
        folder_examine(&restore->folder, RESTORING_FOLDER, &restoring, err) < 0)
        return err->code;
    restore->is_intact = restoring.kind == FILE_ABSENT;
    if (!transfer->options.dry_run &&
        lock_file(transfer, &restore->folder, LOCK_PATH, &restore->lock, err) < 0)
        return err->code;
    restore->restored =
        (struct restored){transfer, &restore->folder, &restore->checkpoint.manifest, .stale_bytes = 0};
    return restored_read(&restore->restored, err);
}

static int compare_with_folder(void *context, size_t index, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct restore *restore = context;
    const struct manifest_file *entry = &restore->checkpoint.manifest.files.items[index];
    const char *ready_path = restored_ready_path(&arena, entry->path);
    struct file_state state, ready;
    int code = folder_examine(&restore->folder, entry->path, &state, err);

    if (code == 0 && state.kind == FILE_FOLDER)
        code = error_set(err, ERR_CONFLICT, "'%s' is a folder, where the checkpoint has a file", entry->path);
    /* What is in the way may go with the files of the last restore. */
    if (code < 0 && (code != ERR_CONFLICT || restore->restored.stale.count == 0))
        return code;
    if ((code = restored_has_bytes(&restore->folder, entry->path, &state, entry, err)) != 0)
        return code;
    restore->is_needed[index] = true;
    restore->replaced_bytes += state.disk_bytes;
    if (folder_examine(&restore->folder, ready_path, &ready, err) < 0 ||
        (code = restored_has_bytes(&restore->folder, ready_path, &ready, entry, err)) < 0)
        return err->code;
    restore->is_fetched[index] = code > 0;
    return 0;
}

static void publish(void *context, struct downloaded *batch, size_t count)
{
    SCOPED(arena) arena = {0};
    const struct restore *restore = context;

    for (struct downloaded *file = batch; file < batch + count; file++) {
        const char *path = restore->checkpoint.manifest.files.items[file->object - restore->objects].path;

        if (file->outcome.code == 0)
            file->outcome.code =
                folder_move(&file->partial.partials->folder, file->partial.name.text, &restore->folder,
                            restored_ready_path(&arena, path), true, &file->outcome);
    }
}

/* Returns how many files are to be restored. */
static size_t make_plan(struct restore *restore)
{
    const struct checkpoint *checkpoint = &restore->checkpoint;
    const struct manifest *manifest = &checkpoint->manifest;
    bool changes = restore->restored.stale.count > 0;
    size_t count = 0;

    restore->plan = (struct download_plan){
        .source = checkpoint->at,
        .folder = &restore->folder,
        .partial_folder = RESTORING_FOLDER,
        .verb = "restoring",
        .context = restore,
        .publish = publish,
    };
    for (size_t i = 0; i < manifest->files.count; i++)
        changes |= restore->is_needed[i];
    for (size_t i = 0; i < manifest->files.count; i++) {
        restore->is_needed[i] |= changes && restored_is_marker(manifest, manifest->files.items[i].path);
        restore->objects[i] = *checkpoint->placements[i].object;
        count += restore->is_needed[i];
        if (restore->is_fetched[i])
            restore->transfer->resumed_bytes += manifest->files.items[i].size;
        else if (restore->is_needed[i])
            *ARENA_PUSH(&restore->arena, &restore->plan.files) =
                (struct wanted){&restore->objects[i], &manifest->files.items[i].crc};
    }
    return count;
}

/* Puts the markers that are to be replaced aside, or back. */
static int move_markers(struct restore *restore, bool back, struct error *err)
{
    SCOPED(map) synced = {0};
    const struct manifest *manifest = &restore->checkpoint.manifest;
    const struct descriptor *folder = &restore->folder;

    for (size_t i = 0; i < manifest->files.count; i++) {
        const char *path = manifest->files.items[i].path;
        struct file_state state;

        if (!restore->is_needed[i] || !restored_is_marker(manifest, path))
            continue;
        const char *aside = arena_printf(&restore->arena, RESTORING_FOLDER "/marker-%zu", i),
                   *from = back ? aside : path;
        if (folder_examine(folder, from, &state, err) < 0 || state.kind == FILE_ABSENT ||
            state.kind == FILE_FOLDER)
            continue;
        if (folder_move(folder, from, folder, back ? path : aside, true, err) < 0 ||
            folder_sync_names(folder, path, &synced, err) < 0)
            return err->code;
    }
    return 0;
}

static int weigh_partial(void *context, int fd, const char *name, struct error *err)
{
    struct file_state state;
    int code = file_state_at(fd, name, false, &state, err);

    *(uint64_t *)context += state.disk_bytes;
    return code;
}

static int make_way(struct restore *restore, struct error *err)
{
    const struct manifest *manifest = &restore->checkpoint.manifest;
    uint64_t needed = 0, partial_bytes = 0;

    for (size_t i = 0; i < manifest->files.count; i++)
        needed += restore->is_needed[i] ? manifest->files.items[i].size : 0;
    if (folder_each(&restore->folder, RESTORING_FOLDER, weigh_partial, &partial_bytes, err) < 0)
        return err->code;
    int is_tight = folder_check_room(&restore->folder, needed, partial_bytes,
                                     restore->replaced_bytes + restore->restored.stale_bytes, err);
    if (is_tight < 0 || move_markers(restore, false, err) < 0)
        return err->code;
    if (!is_tight)
        return 0;
    transfer_note(restore->transfer,
                  "the disk cannot hold old and new files together, so the old ones go first");
    restore->is_intact = false;
    if (restored_remove_stale(&restore->restored, err) < 0)
        return err->code;
    for (size_t i = 0; i < manifest->files.count; i++)
        if (restore->is_needed[i] &&
            folder_remove(&restore->folder, manifest->files.items[i].path, false, err) < 0)
            return err->code;
    return 0;
}

static int remove_partial(void *context, int fd, const char *name, struct error *err)
{
    (void)context;
    return strcmp(name, LOCK_NAME) != 0 && unlinkat(fd, name, 0) < 0 ? local_failure(err, "remove", name) : 0;
}

static int tidy(struct restore *restore, struct error *err)
{
    if (folder_each(&restore->folder, RESTORING_FOLDER, remove_partial, NULL, err) < 0)
        return err->code;
    return folder_remove(&restore->folder, LOCK_PATH, true, err);
}

/* Leaves the folder as it was, where this checkpoint cannot be had. A trainer would take even an empty folder
 * of its name for the latest. */
static int give_up(struct restore *restore, struct error *err)
{
    struct error unused;

    if (restore->is_intact && move_markers(restore, true, &unused) == 0 && tidy(restore, &unused) == 0 &&
        restore->above.is_open)
        (void)unlinkat(restore->above.fd, restore->name, AT_REMOVEDIR);
    return err->code;
}

static void describe(struct restore *restore, size_t restored_count, json_t *result)
{
    const struct manifest *manifest = &restore->checkpoint.manifest;
    const struct restored *restored = &restore->restored;

    result_set_text(result, "name", restore->name);
    result_set_count(result, "files", manifest->files.count);
    result_set_count(result, "bytes", manifest_bytes(manifest));
    result_set_count(result, "restored", restored_count);
    result_set_count(result, "unchanged", manifest->files.count - restored_count);
    result_set_count(result, "removed", restored->stale.count);
    if (!restore->transfer->options.dry_run)
        return;
    for (size_t i = 0; i < restored->stale.count; i++)
        result_add_step(restore->transfer, result, "remove", restored->stale.items[i]->path);
    for (size_t i = 0; i < manifest->files.count; i++)
        if (restore->is_needed[i])
            result_add_step(restore->transfer, result, "restore", manifest->files.items[i].path);
}

/* ERR_CORRUPT if it is damaged. ERR_NOT_FOUND or ERR_PRECONDITION if it is gone, or was replaced meanwhile.
 */
static int restore_one(struct transfer *transfer, const struct restore_request *request, const char *name,
                       json_t *result, struct error *err)
{
    SCOPED(restore) restore = {.transfer = transfer, .request = request, .name = name};
    const struct manifest *manifest = &restore.checkpoint.manifest;

    if (load(&restore, err) < 0)
        return err->code;
    restore.is_needed = ARENA_ARRAY(&restore.arena, bool, manifest->files.count);
    restore.is_fetched = ARENA_ARRAY(&restore.arena, bool, manifest->files.count);
    restore.objects = ARENA_ARRAY(&restore.arena, struct remote_object, manifest->files.count);
    if (open_folder(&restore, err) < 0 ||
        parallel_each(transfer, manifest->files.count, compare_with_folder, &restore, err) < 0)
        return restore.lock.is_open ? give_up(&restore, err) : err->code;
    describe(&restore, make_plan(&restore), result);
    if (transfer->options.dry_run)
        return 0;
    if (make_way(&restore, err) < 0)
        return give_up(&restore, err);
    if (download_all(transfer, &restore.plan, err) < 0)
        return err->code == ERR_CORRUPT ? give_up(&restore, err) : err->code;
    if (restored_switch(&restore.restored, restore.is_needed, err) < 0 ||
        (manifest->pointer && restore.above.is_open &&
         restored_write_pointer(&restore.restored, &restore.above, err) < 0))
        return err->code;
    if (manifest->pointer && !restore.above.is_open)
        transfer_note(transfer, "its trainer looks for '%s' beside a folder '%s'; --subfolder restores it so",
                      manifest->pointer, name);
    return tidy(&restore, err);
}

static void pass_over(struct transfer *transfer, const char *name, const char *reason, json_t *damaged)
{
    json_t *entry = json_object();

    transfer_note(transfer, "WARNING: passing over '%s', which is damaged: %s", name, reason);
    result_set_text(entry, "name", name);
    result_set_text(entry, "reason", reason);
    json_array_append_new(damaged, entry);
}

static int report_none(struct transfer *transfer, const struct restore_request *request,
                       const struct inventory *inventory, const json_t *damaged, struct error *err)
{
    struct location remote = request->source;

    if (json_array_size(damaged) > 0)
        return error_set(err, ERR_CORRUPT, "no checkpoint in s3://%s/%s is whole, and '%s' is damaged: %s",
                         remote.bucket, remote.prefix, json_text_of(json_array_get(damaged, 0), "name"),
                         json_text_of(json_array_get(damaged, 0), "reason"));
    for (size_t i = 0; i < inventory->checkpoints.count; i++)
        if (inventory->checkpoints.items[i].files > 0)
            transfer_note(transfer, "the upload of '%s' has not finished",
                          inventory->checkpoints.items[i].key.name);
    if (request->allow_none)
        return 0;
    return error_set(err, ERR_CONFLICT, "there is no complete checkpoint in s3://%s/%s", remote.bucket,
                     remote.prefix);
}

static void report_unfinished(struct transfer *transfer, const struct inventory *inventory,
                              const struct summary *chosen)
{
    for (size_t i = 0; i < inventory->checkpoints.count; i++) {
        const struct order_key *key = &inventory->checkpoints.items[i].key;

        if (key == &chosen->key && key->is_unfinished)
            transfer_note(transfer,
                          "WARNING: '%s' did not look finished when it was archived, but there is no other",
                          key->name);
        else if (key->is_unfinished && key->saved_ms > chosen->key.saved_ms)
            transfer_note(transfer,
                          "WARNING: passing over '%s', which did not look finished when it was archived; "
                          "--name restores it",
                          key->name);
    }
}

static int restore_latest(struct transfer *transfer, const struct restore_request *request, json_t *result,
                          struct error *err)
{
    SCOPED(inventory) inventory = {0};
    json_t *damaged = json_array();

    json_object_set_new(result, "damaged", damaged);
    if (inventory_take(transfer, request->source, &inventory, err) < 0)
        return err->code;
    const struct summary *summaries = inventory.checkpoints.items;
    inventory_report_conflicts(transfer, &inventory, result);
    /* Without a manifest nothing tells its age. */
    for (size_t i = 0; i < inventory.checkpoints.count; i++)
        if (summaries[i].flaw[0] && !summaries[i].key.is_committed)
            pass_over(transfer, summaries[i].key.name, summaries[i].flaw, damaged);
    for (size_t i = 0; i < inventory.checkpoints.count && summaries[i].key.is_committed; i++) {
        const char *name = summaries[i].key.name;
        int code = summaries[i].confirmed ? restore_one(transfer, request, name, result, err) : ERR_CORRUPT;

        if (code == 0 && json_array_size(damaged) > 0)
            transfer_note(transfer,
                          "WARNING: falling back to '%s'; what was trained after it is not restored", name);
        if (code == 0)
            report_unfinished(transfer, &inventory, &summaries[i]);
        if (code != ERR_CORRUPT)
            return code;
        pass_over(transfer, name, summaries[i].confirmed ? err->message : summaries[i].flaw, damaged);
    }
    json_object_set_new(result, "name", json_null());
    return report_none(transfer, request, &inventory, damaged, err);
}

int transfer_restore(struct transfer *transfer, const struct restore_request *request, json_t *result,
                     struct error *err)
{
    if (folder_check_mount(transfer, request->folder, err) < 0)
        return err->code;
    for (int tries = 1;; tries++) {
        int code = request->name ? restore_one(transfer, request, request->name, result, err)
                                 : restore_latest(transfer, request, result, err);

        if (code == 0)
            break;
        if ((code != ERR_NOT_FOUND && code != ERR_PRECONDITION) || tries == TRIES_MAX)
            return code;
    }
    transfer_add_totals(transfer, result);
    return 0;
}
