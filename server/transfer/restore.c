/* restore.c - puts a confirmed checkpoint's files into a folder, and leaves the other files there alone.
 *
 * Loaders take the marker for a sign that the checkpoint is whole. So it is removed before any file changes,
 * and arrives last. */
#include <string.h>
#include <unistd.h>

#include "server/transfer/checkpoint.h"
#include "server/transfer/download.h"
#include "server/transfer/inventory.h"
#include "server/transfer/jobs.h"
#include "server/transfer/lock.h"
#include "tarn/base/hash.h"

#define LOCK_NAME "lock"
#define LOCK_PATH RESTORING_FOLDER "/" LOCK_NAME

struct restore {
    struct transfer *transfer;
    struct arena arena;
    const char *name;
    struct checkpoint checkpoint;
    struct descriptor folder, lock;
    bool *is_needed; /* for each file of the manifest */
    atomic_uint_least64_t replaced_bytes;
    struct download_plan plan;
};

static void restore_release(struct restore *restore)
{
    descriptor_release(&restore->lock);
    descriptor_release(&restore->folder);
    checkpoint_release(&restore->checkpoint);
    arena_release(&restore->arena);
}

/* Leaves the name NULL if there is none. */
static int find_latest(struct restore *restore, struct location lake, struct error *err)
{
    SCOPED(inventory) inventory = {0};

    if (inventory_take(restore->transfer, lake, &inventory, err) < 0)
        return err->code;
    for (size_t i = 0; i < inventory.checkpoints.count; i++) {
        const struct summary *summary = &inventory.checkpoints.items[i];

        if (summary->confirmed && !restore->name)
            restore->name = arena_string(&restore->arena, slice_from(summary->name));
        if (summary->flaw[0] && (!restore->name || summary->order < 0))
            transfer_note(restore->transfer, "passing over '%s': %s", summary->name, summary->flaw);
    }
    return 0;
}

static int load(struct restore *restore, struct location lake, struct error *err)
{
    const struct checkpoint *checkpoint = &restore->checkpoint;

    if (checkpoint_check_name(restore->name, err) < 0 ||
        checkpoint_load(restore->transfer, lake, restore->name, &restore->checkpoint, err) < 0)
        return err->code;
    if (checkpoint->listing.objects.count == 0)
        return error_set(err, ERR_NOT_FOUND, "there is no checkpoint '%s' in s3://%s/%s", restore->name,
                         lake.bucket, lake.prefix);
    if (!checkpoint->confirmed)
        return error_set(err, ERR_CONFLICT, "the checkpoint '%s' is incomplete: %s", restore->name,
                         checkpoint->flaw ? checkpoint->flaw : "it has no manifest");
    return 0;
}

static int compare_with_folder(void *context, size_t index, struct error *err)
{
    struct restore *restore = context;
    const struct manifest_file *entry = &restore->checkpoint.manifest.files.items[index];
    SCOPED(open_file) file = {.path = entry->path};
    struct client_source source = open_file_source(&file, 0, entry->size);
    struct file_state state;
    struct digest digest;

    restore->is_needed[index] = true;
    if (folder_examine(&restore->folder, entry->path, &state, err) < 0)
        return err->code;
    if (state.kind == FILE_FOLDER)
        return error_set(err, ERR_CONFLICT, "'%s' is a folder, where the checkpoint has a file", entry->path);
    restore->replaced_bytes += state.disk_bytes;
    if (state.kind != FILE_REGULAR || state.size != entry->size)
        return 0;
    digest_init(&digest, CHECKSUM_CRC64NVME);
    if (folder_open_file(&restore->folder, entry->path, &file.descriptor, err) < 0 ||
        client_source_digest(&source, &digest, err) < 0)
        return err->code;
    struct checksum crc = digest_result(&digest);
    restore->is_needed[index] = !checksum_equal(&crc, &entry->crc);
    restore->replaced_bytes -= restore->is_needed[index] ? 0 : state.disk_bytes;
    return 0;
}

static void publish(void *context, struct arrival *batch, size_t count)
{
    const struct restore *restore = context;

    for (size_t i = 0; i < count; i++)
        if (batch[i].outcome.code == 0)
            arrival_name(&batch[i], &restore->folder, true);
}

static void want(struct restore *restore, const struct manifest_file *entry)
{
    *ARENA_PUSH(&restore->arena, &restore->plan.files) =
        (struct wanted){lake_find(&restore->checkpoint.listing, entry->path), &entry->crc};
}

/* The marker, if there is one, is the plan's last file. */
static void make_plan(struct restore *restore, const struct manifest_file *marker)
{
    const struct manifest *manifest = &restore->checkpoint.manifest;

    restore->plan = (struct download_plan){
        .source = restore->checkpoint.at,
        .folder = &restore->folder,
        .partial_folder = RESTORING_FOLDER,
        .verb = "restoring",
        .context = restore,
        .publish = publish,
    };
    for (size_t i = 0; i < manifest->files.count; i++)
        if (restore->is_needed[i] && &manifest->files.items[i] != marker)
            want(restore, &manifest->files.items[i]);
    if (marker && (restore->plan.files.count > 0 || restore->is_needed[marker - manifest->files.items]))
        want(restore, marker);
}

static int weigh_partial(void *context, int fd, const char *name, struct error *err)
{
    struct file_state state;
    int code = file_state_at(fd, name, false, &state, err);

    *(uint64_t *)context += state.disk_bytes;
    return code;
}

static int remove_replaced(struct restore *restore, struct error *err)
{
    transfer_note(restore->transfer,
                  "the disk cannot hold old and new files together, so the old ones go first");
    for (size_t i = 0; i < restore->plan.files.count; i++)
        if (folder_remove(&restore->folder, (const char *)restore->plan.files.items[i].object->path.data,
                          false, err) < 0)
            return err->code;
    return 0;
}

static int make_way(struct restore *restore, bool has_marker, struct error *err)
{
    SCOPED(map) synced = {0};
    uint64_t needed = 0, partial_bytes = 0;

    for (size_t i = 0; i < restore->plan.files.count; i++)
        needed += restore->plan.files.items[i].object->size;
    if (folder_each(&restore->folder, RESTORING_FOLDER, weigh_partial, &partial_bytes, err) < 0)
        return err->code;
    int is_tight = folder_check_room(&restore->folder, needed, partial_bytes, restore->replaced_bytes, err);
    if (is_tight < 0 ||
        (has_marker && (folder_remove(&restore->folder, DEFAULT_MARKER, false, err) < 0 ||
                        folder_sync_names(&restore->folder, DEFAULT_MARKER, &synced, err) < 0)))
        return err->code;
    return is_tight ? remove_replaced(restore, err) : 0;
}

static int fetch(struct restore *restore, bool has_marker, struct error *err)
{
    struct download_plan *plan = &restore->plan;

    if (make_way(restore, has_marker, err) < 0)
        return err->code;
    if (!has_marker)
        return download_all(restore->transfer, plan, err);
    plan->files.count--;
    if (download_all(restore->transfer, plan, err) < 0)
        return err->code;
    plan->files.items += plan->files.count;
    plan->files.count = 1;
    plan->verb = "restoring the marker";
    return download_all(restore->transfer, plan, err);
}

static int remove_partial(void *context, int fd, const char *name, struct error *err)
{
    (void)context;
    return strcmp(name, LOCK_NAME) != 0 && unlinkat(fd, name, 0) < 0 ? local_failure(err, "remove", name) : 0;
}

static int restore_files(struct restore *restore, json_t *result, struct error *err)
{
    const struct manifest *manifest = &restore->checkpoint.manifest;
    const struct manifest_file *marker = manifest_find(manifest, DEFAULT_MARKER);
    const struct download_plan *plan = &restore->plan;

    restore->is_needed = ARENA_ARRAY(&restore->arena, bool, manifest->files.count);
    if (jobs_each(restore->transfer, manifest->files.count, compare_with_folder, restore, err) < 0)
        return err->code;
    make_plan(restore, marker);
    result_set_text(result, "name", restore->name);
    result_set_count(result, "files", manifest->files.count);
    result_set_count(result, "bytes", manifest_bytes(manifest));
    result_set_count(result, "restored", plan->files.count);
    result_set_count(result, "unchanged", manifest->files.count - plan->files.count);
    if (restore->transfer->options.dry_run) {
        for (size_t i = 0; i < plan->files.count; i++)
            result_add_step(restore->transfer, result, "restore",
                            (const char *)plan->files.items[i].object->path.data);
        return 0;
    }
    if ((plan->files.count > 0 && fetch(restore, marker != NULL, err) < 0) ||
        folder_each(&restore->folder, RESTORING_FOLDER, remove_partial, NULL, err) < 0)
        return err->code;
    return folder_remove(&restore->folder, LOCK_PATH, true, err);
}

int transfer_restore(struct transfer *transfer, const struct restore_request *request, json_t *result,
                     struct error *err)
{
    SCOPED(restore) restore = {.transfer = transfer, .name = request->name};
    struct location lake = request->source;

    if (folder_check_mount(transfer, request->folder, err) < 0 ||
        (!restore.name && find_latest(&restore, lake, err) < 0))
        return err->code;
    if (!restore.name && !request->allow_none)
        return error_set(err, ERR_NOT_FOUND, "there is no complete checkpoint in s3://%s/%s", lake.bucket,
                         lake.prefix);
    json_object_set_new(result, "name", json_null());
    if (restore.name && (load(&restore, lake, err) < 0 ||
                         folder_open(transfer, request->folder, FOLDER_WRITE, &restore.folder, err) < 0 ||
                         (!transfer->options.dry_run &&
                          lock_file(transfer, &restore.folder, LOCK_PATH, &restore.lock, err) < 0) ||
                         restore_files(&restore, result, err) < 0))
        return err->code;
    transfer_add_totals(transfer, result);
    return 0;
}
