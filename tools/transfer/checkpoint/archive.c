/* 1. Compare each file with the object that may already stand for it.
 * 2. Refuse what would take the place of something better.
 * 3. If any object is to be written: write this rank's manifest as unfinished, and upload. No object that the
 *    checkpoint's manifest names gets other bytes; see settle.h.
 * 4. Check that the folder is as it was, and write this rank's manifest as finished.
 * 5. Commit, if all ranks of the same save have finished; then prune. */
#include "tools/transfer/checkpoint/archive.h"

#include <string.h>
#include <sys/file.h>

#include "tools/transfer/checkpoint/commit.h"
#include "tools/transfer/checkpoint/draft.h"
#include "tools/transfer/checkpoint/heartbeat.h"
#include "tools/transfer/checkpoint/prune.h"
#include "tools/transfer/checkpoint/revision.h"
#include "tools/transfer/checkpoint/settle.h"
#include "tools/transfer/copy/lock.h"
#include "tools/transfer/copy/upload.h"

struct archive {
    struct draft draft;
    struct archive_task *task;
    struct revision revision;
    struct upload_plan plan;
};

static void archive_release(struct archive *archive)
{
    draft_release(&archive->draft);
}

/* Whether the confirmed checkpoint has each of this rank's files as it is, as after a restore. */
static bool is_covered(const struct archive *archive)
{
    return checkpoint_covers(&archive->draft.before, &archive->draft.own) && archive->plan.uploads.count == 0;
}

/* A run that lacks --rank by mistake must not cut a checkpoint down to the files of one node. */
static bool is_share_of_ranks(const struct archive *archive)
{
    return archive->draft.own.world == 1 && archive->draft.before.manifest.world > 1 && is_covered(archive);
}

/* The files that this rank is known to have had. */
static const struct manifest *find_share(const struct draft *draft)
{
    if (draft->own.world == 1 && draft->before.manifest.exists)
        return &draft->before.manifest;
    if (!draft->earlier || draft->earlier->world != draft->own.world)
        return NULL;
    return draft->own.world == 1 || ranks_share_attempt(draft->earlier, &draft->own) ? draft->earlier : NULL;
}

/* When the newest file was written that differs from the committed one, reports aside. */
static int64_t find_last_change_ms(const struct draft *draft)
{
    int64_t newest_ms = 0;

    for (size_t i = 0; i < draft->own.files.count; i++) {
        const struct manifest_file *file = &draft->own.files.items[i];
        const struct manifest_file *known = manifest_find(&draft->before.manifest, file->path);

        if (known && !known->is_late && !manifest_same_bytes(known, file) && !path_is_report(file->path))
            newest_ms = MAX(newest_ms, draft->save->tree.files.items[i].state.modified_ns / 1000000);
    }
    return newest_ms;
}

static bool has_own_marker(const struct manifest *manifest)
{
    return manifest->marker && manifest_find(manifest, manifest->marker);
}

/* People may take files out of a folder of their own making. A marked checkpoint needs all of them. */
static bool may_shrink(const struct archive *archive)
{
    const struct manifest *base = &archive->draft.before.manifest;

    return !archive->task->is_unattended &&
           (archive->draft.request->replaces ||
            !(base->trainer || has_own_marker(base) || manifest_find(base, DEFAULT_MARKER)));
}

/* Why the checkpoint in the lake should stay as it is, or NULL. */
static const char *find_objection(struct archive *archive)
{
    struct draft *draft = &archive->draft;
    const struct revision *revision = &archive->revision;
    const struct manifest *base = &draft->before.manifest, *own = &draft->own, *earlier = draft->earlier;
    bool is_unattended = archive->task->is_unattended;
    const char *lost = !revision->is_new_save && !may_shrink(archive) ? revision->lost : NULL;

    /* An upload that was cut off still tells which files the save had. */
    if (!lost && is_unattended && earlier && ranks_share_attempt(earlier, own) &&
        own->written_ms <= earlier->written_ms && revision->is_new_save)
        lost = revision_find_lost(earlier, own);
    if (lost)
        return arena_printf(&draft->arena, "it has lost '%s'", lost);
    if (!base->exists || !revision->is_new_save)
        return NULL;
    if (base->trainer && own->world == 1 && draft->save->layout.state == LAYOUT_UNFINISHED)
        return draft->save->layout.reason;
    if (has_own_marker(base) && !base->trainer && own->world == 1 && !own->marker &&
        !manifest_find(own, base->marker))
        return arena_printf(&draft->arena, "it has no '%s'", base->marker);
    if (own->has_torn_file && !base->has_torn_file)
        return "one of its files is cut short";
    int64_t change_ms = find_last_change_ms(draft);
    if (is_unattended && (own->written_ms == base->written_ms || change_ms > own->written_ms + CLOCK_SKEW_MS))
        return "its files have changed, but no new save has finished";
    if (is_unattended ? !revision->is_later
                      : MAX(own->written_ms, change_ms) + ORDER_CLOSE_MS < base->saved_ms)
        return "the lake has a later save under that name";
    /* A name with a number stands for one model. Names such as "best" follow the trainer. */
    if ((revision->changed || revision->lost) && remote_find(&draft->before.listing, PIN_PATH) &&
        order_parse_name(draft->save->name).number_count > 0)
        return "the lake has another save under that name, which is pinned";
    return NULL;
}

static void apply_revision(struct archive *archive)
{
    struct draft *draft = &archive->draft;
    struct manifest *own = &draft->own;
    bool is_new_save = archive->revision.is_new_save;

    if (is_new_save)
        own->saved_ms = MAX(own->saved_ms, MIN(find_last_change_ms(draft), clock_wall_ms()));
    for (size_t i = 0; i < own->files.count; i++) {
        struct manifest_file *file = &own->files.items[i];
        const struct manifest_file *known = manifest_find(&draft->before.manifest, file->path);

        /* A late file that a new save has not changed yet is still to come. */
        if (is_new_save)
            file->is_late |= known && known->is_late && manifest_same_bytes(known, file);
        else
            file->is_late = !known || known->is_late;
    }
}

static int open_part(void *context, const struct upload_item *item, uint64_t offset, uint64_t size,
                     struct open_file *file, struct buffer *buffer, struct client_source *out,
                     struct error *err)
{
    const struct draft *draft = context;

    (void)buffer;
    *out = open_file_source(file, offset, size);
    return tree_open_file(&draft->save->folder, item->owner, file, err);
}

static int check_item(void *context, const struct upload_item *item, struct error *err)
{
    return tree_check_file(&((struct draft *)context)->save->folder, item->owner, err);
}

static void plan_uploads(struct archive *archive)
{
    struct draft *draft = &archive->draft;

    archive->plan = (struct upload_plan){
        .target = draft->before.at,
        .verb = "archiving",
        .part_bytes = CHECKPOINT_PART_BYTES,
        .context = draft,
        .open = open_part,
        .check = check_item,
    };
    for (size_t i = 0; i < draft->own.files.count; i++) {
        const struct manifest_file *file = &draft->own.files.items[i];

        if (!file->etag)
            *ARENA_PUSH(&draft->arena, &archive->plan.uploads) =
                (struct upload_item){.path = file->incoming ? file->incoming : file->path,
                                     .size = file->size,
                                     .owner = &draft->save->tree.files.items[i]};
    }
}

/* Remembers the paths of a manifest that is about to be replaced, so that the commit can clear them away. */
static void inherit(struct draft *draft, const struct manifest *from, struct map *seen)
{
    for (size_t i = 0; from && i < from->files.count + from->obsolete.count; i++) {
        const char *path =
            i < from->files.count ? from->files.items[i].path : from->obsolete.items[i - from->files.count];

        if (!manifest_find(&draft->own, path) && !manifest_find(&draft->before.manifest, path) &&
            remote_find(&draft->before.listing, path) && !map_put(seen, slice_from(path), seen))
            *ARENA_PUSH(&draft->arena, &draft->own.obsolete) = path;
    }
}

static int write_own(struct draft *draft, struct error *err)
{
    return manifest_write(draft->transfer->client, draft->before.at,
                          manifest_rank_path(&draft->arena, draft->own.rank), &draft->own, err);
}

/* It takes over from a pruning that was cut off. */
static int announce(struct draft *draft, struct map *inherited, struct error *err)
{
    struct client *client = draft->transfer->client;
    struct checkpoint *before = &draft->before;
    struct manifest pruning = {0};
    bool was_pruned = !before->manifest.exists && remote_find(&before->listing, PRUNING_PATH);

    if (was_pruned && manifest_read(client, before->at, PRUNING_PATH, &draft->arena, &pruning, err) < 0 &&
        err->code != ERR_CORRUPT)
        return err->code;
    inherit(draft, &pruning, inherited);
    if (write_own(draft, err) < 0)
        return err->code;
    return was_pruned ? remote_delete(client, before->at, PRUNING_PATH, err) : 0;
}

static int send_files(struct archive *archive, struct error *err)
{
    struct draft *draft = &archive->draft;

    if (upload_all(draft->transfer, &archive->plan, err) < 0)
        return err->code;
    for (size_t i = 0; i < archive->plan.uploads.count; i++) {
        const struct upload_item *item = &archive->plan.uploads.items[i];
        struct manifest_file *entry =
            &draft->own.files.items[(const struct tree_file *)item->owner - draft->save->tree.files.items];

        entry->crc = item->stored.crc;
        entry->etag = item->stored.etag.text;
    }
    return 0;
}

static int finish(struct archive *archive, struct error *err)
{
    struct draft *draft = &archive->draft;

    draft->own.finished = true;
    if (save_check(draft->transfer, draft->save, err) < 0 || write_own(draft, err) < 0)
        return err->code;
    return commit_checkpoint(draft->transfer, draft->request, draft->save->name, &draft->own,
                             may_shrink(archive), archive->task->result, err);
}

static int ship(struct archive *archive, struct error *err)
{
    SCOPED(map) inherited = {0};
    struct draft *draft = &archive->draft;
    struct rank_heartbeat heartbeat;

    inherit(draft, draft->earlier, &inherited);
    if (is_covered(archive))
        return finish(archive, err);
    int code =
        rank_heartbeat_start(&heartbeat, draft->transfer->client, draft->before.at, draft->own.rank, err);
    if (code == 0 && (code = announce(draft, &inherited, err)) == 0 && (code = send_files(archive, err)) == 0)
        code = finish(archive, err);
    rank_heartbeat_stop(&heartbeat, code);
    return code;
}

static void rehearse(struct archive *archive)
{
    const struct draft *draft = &archive->draft;
    json_t *result = archive->task->result;

    for (size_t i = 0; i < archive->plan.uploads.count; i++)
        result_add_step(draft->transfer, result, "upload",
                        ((const struct tree_file *)archive->plan.uploads.items[i].owner)->path);
    result_set_text(result, "state",
                    is_covered(archive)                   ? "confirmed"
                    : draft->before.listing.objects.count ? "incomplete"
                                                          : "local");
    json_object_set_new(result, "committed", json_boolean(!is_covered(archive) || archive->revision.lost));
}

static void describe(const struct archive *archive)
{
    const struct save *save = archive->draft.save;
    json_t *result = archive->task->result;

    result_set_text(result, "name", save->name);
    result_set_count(result, "files", save->tree.files.count);
    result_set_count(result, "bytes", save->tree.bytes);
    result_set_count(result, "uploaded", archive->plan.uploads.count);
    result_set_count(result, "unchanged", save->tree.files.count - archive->plan.uploads.count);
    json_object_set_new(result, "committed", json_false());
    json_object_set_new(result, "waiting_for", json_array());
    json_object_set_new(result, "pruned", json_array());
}

/* A run that was killed has left its heartbeat, and perhaps multipart uploads that nothing will continue. */
static void abort_abandoned(struct transfer *transfer, struct location remote,
                            const struct inventory *inventory)
{
    SCOPED(arena) arena = {0};
    struct error err;

    for (size_t i = 0; i < inventory->checkpoints.count; i++) {
        const struct summary *other = &inventory->checkpoints.items[i];

        if (other->has_heartbeat && !other->active &&
            upload_sweep(transfer->client, remote_folder(&arena, remote, other->key.name), NULL, &err) < 0) {
            transfer_note(transfer, "%s", err.message);
            return;
        }
    }
}

/* Also settles what a killed run left, since that checkpoint may be gone from the disk by now. */
static int tend_neighbours(struct archive *archive, struct error *err)
{
    SCOPED(inventory) inventory = {0};
    const struct draft *draft = &archive->draft;
    struct transfer *transfer = draft->transfer;
    const struct archive_request *request = draft->request;
    const struct save *save = draft->save;
    json_t *result = archive->task->result;
    bool dry_run = transfer->options.dry_run, is_news = json_flag_of(result, "committed");

    if (json_array_size(json_object_get(result, "waiting_for")) > 0 || (request->keep == 0 && !is_news))
        return 0;
    if (inventory_take(transfer, request->target, &inventory, err) < 0)
        return request->keep == 0
                   ? 0
                   : error_wrap(err, "'%s' is confirmed, but nothing could be pruned", save->name);
    if (is_news && !dry_run)
        abort_abandoned(transfer, request->target, &inventory);
    if (dry_run && is_news && archive->revision.is_new_save)
        inventory_suppose(&inventory, save->name, save->is_file, draft->own.saved_ms);
    for (size_t i = 0; i < inventory.checkpoints.count && !dry_run; i++) {
        const struct summary *other = &inventory.checkpoints.items[i];

        if (other->confirmed && other->has_incoming && !other->active &&
            strcmp(other->key.name, save->name) != 0)
            checkpoint_settle(transfer, request->target, other->key.name);
    }
    bool prunes = request->keep > 0 && !inventory_is_unfinished(&inventory, &draft->own);
    if (request->keep > 0 && !prunes)
        transfer_note(transfer, "nothing is pruned for '%s', which does not look finished", save->name);
    int code = prunes ? checkpoints_prune(transfer, request, &inventory, save->name, result, err) : 0;
    inventory_report_conflicts(transfer, &inventory, result);
    return code;
}

int archive_save(struct transfer *transfer, struct archive_task *task, struct error *err)
{
    const struct archive_request *request = task->request;
    SCOPED(archive) archive = {.draft = {transfer, request, task->save}, .task = task};
    struct draft *draft = &archive.draft;

    if (draft_make(draft, err) < 0)
        return err->code;
    plan_uploads(&archive);
    archive.revision = revision_between(&draft->before.manifest, find_share(draft), &draft->own);
    const char *objection =
        request->replaces || is_share_of_ranks(&archive) ? NULL : find_objection(&archive);
    if (objection)
        return error_set(err, ERR_EXISTS, "%s", objection);
    apply_revision(&archive);
    describe(&archive);
    if (is_share_of_ranks(&archive))
        result_set_text(task->result, "state", "confirmed");
    else if (transfer->options.dry_run)
        rehearse(&archive);
    else if (ship(&archive, err) < 0)
        return err->code;
    if (tend_neighbours(&archive, err) < 0) {
        task->prune_failure = *err;
        result_set_text(task->result, "prune_error", err->message);
    }
    transfer_add_totals(transfer, task->result);
    return 0;
}

/* Two runs would only get in each other's way. Without the lock, the commit's own checks remain. */
int archive_lock(struct transfer *transfer, const struct save *save, struct error *err)
{
    if (transfer->options.dry_run || save->is_file)
        return 0;
    return lock_wait(transfer, save->folder.fd, LOCK_EX, save->name, err) == ERR_CANCELLED ? err->code : 0;
}

int transfer_archive(struct transfer *transfer, const struct archive_request *request, json_t *result,
                     struct error *err)
{
    SCOPED(save) save = {0};
    struct archive_task task = {request, &save, .result = result};

    if (save_open(transfer, request->folder, &save, err) < 0 || archive_lock(transfer, &save, err) < 0 ||
        save_read(transfer, &save, err) < 0 || save_inspect(&save, NULL, request->world > 1, err) < 0 ||
        (request->pin && transfer_pin(transfer, request->target, request->pin,
                                      strcmp(request->pin, save.name) == 0, err) < 0))
        return err->code;
    if (save.layout.state == LAYOUT_UNFINISHED && request->world == 1)
        transfer_note(transfer, "'%s' does not look finished: %s", save.name, save.layout.reason);
    else if (save.layout.has_torn_file)
        transfer_note(transfer, "'%s' does not look finished: one of its files is cut short", save.name);
    if (archive_save(transfer, &task, err) < 0)
        return err->code != ERR_EXISTS
                   ? err->code
                   : error_wrap(err, "'%s' stays as it is in the lake, unless you give --replace", save.name);
    *err = task.prune_failure;
    return err->code;
}
