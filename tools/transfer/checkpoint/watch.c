/* watch.c - follows a local folder of checkpoints, and ships each once its trainer has finished it.
 *
 * Each look first sorts out which entries are ready, and then ships those. Nothing is kept on
 * disk: a watcher that starts again compares everything with the lake. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/transfer/checkpoint/archive.h"
#include "tools/transfer/checkpoint/commit.h"
#include "tools/transfer/checkpoint/prune.h"
#include "tools/transfer/checkpoint/revision.h"
#include "tools/transfer/checkpoint/save_list.h"

#define RETRY_MS_MAX (5 * MINUTE_MS)
/* More than these make a backlog, during which it looks for later checkpoints this often. */
#define BACKLOG_LOOK_MS (10 * SECOND_MS)
#define BACKLOG_COUNT_MAX 20
#define BACKLOG_BYTES_MAX (256 * MIB)
/* How long nothing must change in a checkpoint whose end nothing marks. */
#define QUIET_MS (5 * SECOND_MS)
/* A finished checkpoint waits no longer for a file that stays open. */
#define OPEN_MS_MAX MINUTE_MS
/* In intervals: the longest pause between two readings of a quiet entry, and the quiet before a report. */
#define IDLE_INTERVALS 15
#define REPORT_INTERVALS 30
/* How long --once waits for rank 0 while nobody uploads, and in all. */
#define FOLLOW_INTERVALS 30
#define FOLLOW_INTERVALS_MAX 1800
/* An entry is left alone for this many times as long as it took to read it. */
#define READ_PAUSE_FACTOR 10

/* Times are monotonic. */
struct history {
    uint64_t stamp;
    int64_t changed_ns; /* of the entry itself */
    int64_t stamped_ms, read_at_ms, retry_at_ms, pause_ms;
    bool is_done; /* with this stamp */
    bool was_reported;
};

struct candidate {
    struct order_key key;
    struct history *history;
};

struct watch {
    struct transfer *transfer;
    const struct watch_request *request;
    bool is_once;
    struct map histories; /* on the heap */
    int64_t wait_ms;      /* until an entry of this look has been quiet for long enough */
    /* When the latest save ended that this look has left to rank 0, and the latest that any look took up. */
    int64_t awaited_ms, taken_ms;
    uint64_t shipped;           /* how many have needed an upload */
    struct inventory inventory; /* serves one look, until something is shipped */
    bool has_inventory;
    struct error failure;
};

static void free_history(struct slice name, void *history, void *context)
{
    (void)name;
    (void)context;
    free(history);
}

static void free_histories(struct watch *watch)
{
    map_each(&watch->histories, free_history, NULL);
    map_release(&watch->histories);
}

static void watch_release(struct watch *watch)
{
    free_histories(watch);
    inventory_release(&watch->inventory);
}

/* Keeps the histories of these entries, and forgets those that are gone. */
static void renew_histories(struct watch *watch, const struct save_list *saves)
{
    struct map renewed = {0};

    for (size_t i = 0; i < saves->entries.count; i++) {
        struct slice name = slice_from(saves->entries.items[i].name);
        struct history *history = map_remove(&watch->histories, name);

        /* A folder that changes while it is read can show a name twice. */
        if (!map_get(&renewed, name))
            map_put(&renewed, name, history ? history : NEW(struct history));
    }
    free_histories(watch);
    watch->histories = renewed;
}

static int open_entry(const struct watch *watch, const char *name, struct save *save, struct error *err)
{
    const char *path = arena_printf(&save->tree.arena, "%s/%s", watch->request->archive.folder, name);

    return save_open(watch->transfer, path, save, err);
}

/* Only rank 0 ships single files, as whole checkpoints: other ranks may have other bytes under the name. */
static struct archive_request request_for(const struct watch *watch, const struct save *save)
{
    struct archive_request request = watch->request->archive;

    if (save->is_file && request.rank == 0)
        request.world = 1;
    return request;
}

static int inspect(const struct watch *watch, struct save *save, struct error *err)
{
    struct archive_request request = request_for(watch, save);

    if (save_inspect(save, request.marker, request.world > 1, err) < 0)
        return err->code;
    if (save->is_file && request.rank > 0 && save->layout.state >= LAYOUT_UNMARKED) {
        save->layout.state = LAYOUT_UNKNOWN;
        strcpy(save->layout.reason, "only rank 0 ships single files");
    }
    return 0;
}

/* Whether the folder changed well after anything in it did, which only a deletion does. */
static bool has_lost_files(const struct save *save)
{
    struct file_state folder;
    struct error unused;

    if (file_state_at(save->folder.fd, "", false, &folder, &unused) < 0)
        return true;
    for (size_t i = 0; i < save->tree.files.count; i++)
        if (save->tree.files.items[i].state.changed_ns / 1000000 + CLOCK_SKEW_MS >=
            folder.modified_ns / 1000000)
            return false;
    return true;
}

/* On nodes with disks of their own only rank 0 gets the marker, after all ranks have saved. The others see
 * that in the lake. Returns 1 if rank 0 has begun to archive this save. */
static int is_marked_by_rank_0(const struct watch *watch, const struct save *save, struct error *err)
{
    SCOPED(arena) arena = {0};
    const struct archive_request *request = &watch->request->archive;
    struct manifest first, own = {.world = request->world,
                                  .attempt = request->attempt,
                                  .begun_ms = MIN(save->begun_ms, clock_wall_ms()),
                                  .saved_ms = MIN(save->written_ms, clock_wall_ms())};

    if (request->rank == 0 || save->is_file || save->layout.has_torn_file || has_lost_files(save))
        return 0;
    if (manifest_read(watch->transfer->client, remote_folder(&arena, request->target, save->name),
                      manifest_rank_path(&arena, 0), &arena, &first, err) < 0)
        return err->code;
    return first.exists && ranks_share_save(request, &first, &own) &&
           first.written_ms + CLOCK_SKEW_MS >= save->written_ms;
}

/* Says it once, until the entry has been shipped. */
static void report_passed_over(struct watch *watch, const char *name, struct history *history,
                               const char *reason, const char *advice)
{
    if (!history->was_reported)
        transfer_note(watch->transfer, "'%s' is passed over: %s%s", name, reason, advice);
    history->was_reported = true;
}

/* Scripts write more files after the trainer's marker, so even a finished checkpoint rests for one look. */
static bool has_come_to_rest(struct watch *watch, const struct save *save, struct history *history,
                             bool is_fresh, int64_t quiet_ms)
{
    bool is_marked = save->layout.state != LAYOUT_UNMARKED;
    int64_t interval_ms = watch->request->interval_ms;

    if (!is_marked && quiet_ms < QUIET_MS) {
        watch->wait_ms = MAX(watch->wait_ms, QUIET_MS - quiet_ms);
        return false;
    }
    if (is_marked && (watch->is_once || quiet_ms >= OPEN_MS_MAX))
        return true;
    const char *open_file = save_find_open_file(save);
    if (open_file && (watch->is_once || quiet_ms >= MAX(REPORT_INTERVALS * interval_ms, OPEN_MS_MAX)))
        report_passed_over(watch, save->name, history, "a process is still writing to ", open_file);
    return !open_file && (watch->is_once || !is_fresh);
}

/* Whether rank 0 may yet mark it. Logs and the like are not waited for. */
static bool may_be_share(const struct save *save)
{
    for (size_t i = 0; i < save->tree.files.count; i++)
        if (!path_is_report(save->tree.files.items[i].path))
            return !save->layout.has_torn_file && !has_lost_files(save);
    return false;
}

/* Returns 1 if the entry is to be shipped now. */
static int examine(struct watch *watch, const char *name, struct history *history, struct save *save,
                   struct error *err)
{
    int64_t start_ms = clock_monotonic_ms(), interval_ms = watch->request->interval_ms;
    struct error unreadable = {0};

    if (open_entry(watch, name, save, err) < 0) {
        report_passed_over(watch, name, history, err->message, "");
        return 0;
    }
    /* Logs and the like may hold what no object can. That matters only if it is a checkpoint. */
    bool is_fresh = save_read(watch->transfer, save, &unreadable) < 0 || save->stamp != history->stamp;
    int64_t now_ms = clock_monotonic_ms();
    if (save->stamp != history->stamp || history->stamped_ms == 0) {
        history->stamp = save->stamp;
        history->stamped_ms = now_ms;
        history->is_done = false;
        history->retry_at_ms = history->pause_ms = 0;
    }
    int64_t quiet_ms = MAX(now_ms - history->stamped_ms, clock_wall_ms() - save->touched_ms);
    history->read_at_ms =
        now_ms + MAX(READ_PAUSE_FACTOR * (now_ms - start_ms),
                     MIN((now_ms - history->stamped_ms) / READ_PAUSE_FACTOR, IDLE_INTERVALS * interval_ms));
    if (history->is_done || now_ms < history->retry_at_ms ||
        (save->tree.files.count == 0 && unreadable.code == 0))
        return 0;
    if (inspect(watch, save, err) < 0)
        return err->code;
    int is_finished = save->layout.state >= LAYOUT_UNMARKED ? 1 : is_marked_by_rank_0(watch, save, err);
    if (is_finished > 0 && unreadable.code < 0)
        return (*err = unreadable).code;
    if (is_finished > 0)
        watch->taken_ms = MAX(watch->taken_ms, save->written_ms);
    if (is_finished != 0)
        return is_finished < 0 ? is_finished : has_come_to_rest(watch, save, history, is_fresh, quiet_ms);
    bool is_follower = watch->request->archive.rank > 0 && !save->is_file;
    if (is_follower && may_be_share(save))
        watch->awaited_ms = MAX(watch->awaited_ms, save->written_ms);
    if (save->layout.state != LAYOUT_NONE && !is_follower &&
        (watch->is_once || quiet_ms >= REPORT_INTERVALS * interval_ms))
        report_passed_over(watch, name, history, save->layout.reason,
                           save->layout.state == LAYOUT_UNKNOWN && !save->is_file
                               ? "; if it is a checkpoint, name the file that is written last with --marker"
                               : "");
    return 0;
}

static void forget_inventory(struct watch *watch)
{
    inventory_release(&watch->inventory);
    watch->inventory = (struct inventory){0};
    watch->has_inventory = false;
}

/* Returns 1 if --keep would prune it at once: most likely it was pruned before, and is only still on disk. */
static int is_superseded(struct watch *watch, const struct order_key *key, struct error *err)
{
    const struct archive_request *request = &watch->request->archive;
    struct inventory *inventory = &watch->inventory;

    if (request->keep == 0)
        return 0;
    if (!watch->has_inventory && inventory_take(watch->transfer, request->target, inventory, err) < 0)
        return err->code == ERR_TOO_LARGE || err->code == ERR_UNSUPPORTED ? 0 : err->code;
    watch->has_inventory = true;
    struct summary *summary = inventory_find(inventory, key->name);
    if (summary && summary->key.is_committed)
        return 0;
    inventory_suppose(inventory, key->name, key->is_file, key->saved_ms);
    summary = inventory_find(inventory, key->name);
    bool is_due = prune_is_due(inventory, summary, request->keep);
    *summary = inventory->checkpoints.items[--inventory->checkpoints.count];
    return is_due;
}

/* Earlier uploads may have taken long, so the entry is read again. */
static int ship(struct watch *watch, const struct candidate *candidate, struct error *err)
{
    SCOPED(save) save = {0};
    json_auto_t *result = json_object();
    struct history *history = candidate->history;
    int superseded = is_superseded(watch, &candidate->key, err);

    history->is_done = superseded > 0;
    if (superseded > 0)
        return 0;
    forget_inventory(watch);
    if (superseded < 0)
        return superseded;
    if (open_entry(watch, candidate->key.name, &save, err) < 0 ||
        archive_lock(watch->transfer, &save, err) < 0 || save_read(watch->transfer, &save, err) < 0 ||
        inspect(watch, &save, err) < 0)
        return err->code;
    if (save.stamp != history->stamp)
        return file_changed(err, candidate->key.name);
    struct archive_request request = request_for(watch, &save);
    struct archive_task task = {&request, &save, .is_unattended = true, .result = result};
    int code = archive_save(watch->transfer, &task, err);
    history->is_done = code == 0 || code == ERR_EXISTS;
    if (code == ERR_EXISTS)
        report_passed_over(watch, candidate->key.name, history, err->message, "; the lake keeps what it has");
    if (code < 0)
        return code == ERR_EXISTS ? 0 : code;
    history->was_reported = false;
    watch->shipped += json_integer_of(result, "uploaded") > 0;
    watch->request->report(watch->request->context, result);
    if (task.prune_failure.code < 0) {
        watch->failure = task.prune_failure;
        transfer_note(watch->transfer, "%s", watch->failure.message);
    }
    return 0;
}

/* Waiting does not mend these. What is not found may also be an upload that another run has swept away. */
static bool ends_watch(const struct error *err)
{
    return err->code == ERR_CANCELLED || err->code == ERR_DENIED || err->code == ERR_NO_SPACE ||
           (err->code == ERR_NOT_FOUND && strstr(err->message, "(NoSuchBucket)"));
}

/* Returns the error if it ends the watch. */
static int put_off(struct watch *watch, const struct descriptor *folder, const char *name,
                   struct history *history, struct error *err)
{
    struct file_state state;
    struct error unused;

    error_wrap(err, "'%s' is not archived", name);
    if (ends_watch(err))
        return err->code;
    if (file_state_at(folder->fd, name, false, &state, &unused) == 0 && state.kind == FILE_ABSENT) {
        transfer_note(watch->transfer, "'%s' went away while it was being read", name);
        return 0;
    }
    watch->failure = *err;
    history->pause_ms = MIN(MAX(2 * history->pause_ms, watch->request->interval_ms), RETRY_MS_MAX);
    history->retry_at_ms = watch->is_once ? INT64_MAX : clock_monotonic_ms() + history->pause_ms;
    transfer_note(watch->transfer, "%s%s", err->message, watch->is_once ? "" : "; it will be tried again");
    return 0;
}

/* A watcher that is far behind starts with the latest, and then looks again. Else a trainer that saves faster
 * than it ships could rotate each checkpoint away in mid-upload. Ranks keep to one order, to meet. */
static int ship_all(struct watch *watch, const struct descriptor *folder, struct candidate *ready,
                    size_t count, uint64_t bytes, struct error *err)
{
    bool is_behind =
        (bytes > BACKLOG_BYTES_MAX || count > BACKLOG_COUNT_MAX) && watch->request->archive.world == 1;
    int64_t start_ms = clock_monotonic_ms();

    forget_inventory(watch);
    order_sort(ready, count, sizeof *ready);
    for (size_t i = 0; i < count; i++) {
        const struct candidate *candidate = &ready[is_behind ? i : count - 1 - i];
        uint64_t shipped = watch->shipped;

        if (ship(watch, candidate, err) < 0 &&
            put_off(watch, folder, candidate->key.name, candidate->history, err) < 0)
            return err->code;
        if (is_behind && !watch->is_once && watch->shipped > shipped &&
            clock_monotonic_ms() - start_ms > BACKLOG_LOOK_MS)
            break;
    }
    return 0;
}

static int look(struct watch *watch, struct error *err)
{
    SCOPED(descriptor) folder = {0};
    SCOPED(save_list) saves = {0};
    VECTOR(struct candidate) ready = {0};
    uint64_t ready_bytes = 0;

    if (folder_open(watch->transfer, watch->request->archive.folder, FOLDER_WRITE, &folder, err) < 0 ||
        save_list_read(&folder, &saves, err) < 0)
        return err->code;
    renew_histories(watch, &saves);
    watch->awaited_ms = 0;
    for (size_t i = 0; i < saves.entries.count; i++) {
        SCOPED(save) save = {0};
        const struct save_entry *local = &saves.entries.items[i];
        struct history *history = map_get(&watch->histories, slice_from(local->name));
        bool is_due = watch->is_once || history->changed_ns != local->state.changed_ns ||
                      clock_monotonic_ms() >= history->read_at_ms;

        if (!is_due)
            continue;
        history->changed_ns = local->state.changed_ns;
        int code = examine(watch, local->name, history, &save, err);
        if (code < 0 && put_off(watch, &folder, local->name, history, err) < 0)
            return err->code;
        if (code <= 0)
            continue;
        *ARENA_PUSH(&saves.arena, &ready) =
            (struct candidate){{local->name, .is_committed = true, .is_file = save.is_file,
                                .saved_ms = MIN(save.written_ms, clock_wall_ms())},
                               history};
        ready_bytes += save.tree.bytes;
    }
    return ship_all(watch, &folder, ready.items, ready.count, ready_bytes, err);
}

/* Returns 1 if any run is uploading a checkpoint to the prefix. */
static int is_anyone_uploading(const struct watch *watch, struct error *err)
{
    SCOPED(inventory) inventory = {0};

    if (inventory_take(watch->transfer, watch->request->archive.target, &inventory, err) < 0)
        return err->code;
    for (size_t i = 0; i < inventory.checkpoints.count; i++)
        if (inventory.checkpoints.items[i].active)
            return 1;
    return 0;
}

/* All ranks start their last look together, but the others can only follow rank 0. It may have earlier saves
 * to upload first, so the patience is renewed while anyone uploads. */
static int follow_rank_0(struct watch *watch, struct error *err)
{
    int64_t interval_ms = watch->request->interval_ms, start_ms = clock_monotonic_ms(), busy_ms = start_ms;

    while (watch->awaited_ms > watch->taken_ms) {
        if ((clock_monotonic_ms() - busy_ms) / FOLLOW_INTERVALS >= interval_ms ||
            (clock_monotonic_ms() - start_ms) / FOLLOW_INTERVALS_MAX >= interval_ms) {
            transfer_note(watch->transfer,
                          "the latest folder is passed over: rank 0 has not begun to archive it");
            break;
        }
        if (client_pause(watch->transfer->client, interval_ms, err) < 0 || look(watch, err) < 0)
            return err->code;
        int is_busy = is_anyone_uploading(watch, err);
        if (is_busy < 0)
            return is_busy;
        busy_ms = is_busy ? clock_monotonic_ms() : busy_ms;
    }
    return 0;
}

static int look_once(struct watch *watch, struct error *err)
{
    if (look(watch, err) < 0 || (!watch->transfer->options.dry_run && follow_rank_0(watch, err) < 0))
        return err->code;
    if (watch->wait_ms > 0) {
        if (client_pause(watch->transfer->client, watch->wait_ms + 1, err) < 0)
            return err->code;
        watch->wait_ms = 0;
        if (look(watch, err) < 0)
            return err->code;
    }
    if (watch->wait_ms > 0)
        transfer_note(watch->transfer, "a checkpoint that is still being written is passed over");
    *err = watch->failure;
    return err->code;
}

static void warn_if_checkpoint(const struct watch *watch)
{
    SCOPED(arena) arena = {0};
    const struct archive_request *request = &watch->request->archive;
    const char *marker = request->marker ? request->marker : DEFAULT_MARKER;

    if (access(arena_printf(&arena, "%s/%s", request->folder, marker), F_OK) == 0)
        transfer_note(watch->transfer, "'%s' is a checkpoint itself; to ship it, watch the folder above it",
                      request->folder);
}

int transfer_watch(struct transfer *transfer, const struct watch_request *request, struct error *err)
{
    SCOPED(watch) watch = {transfer, request, .is_once = request->once || transfer->options.dry_run};
    const struct archive_request *archive = &request->archive;

    if (archive->pin && transfer_pin(transfer, archive->target, archive->pin, true, err) < 0)
        return err->code;
    warn_if_checkpoint(&watch);
    if (watch.is_once)
        return look_once(&watch, err);
    while (look(&watch, err) == 0)
        if (client_pause(transfer->client, request->interval_ms, err) < 0)
            break;
    return err->code == ERR_CANCELLED ? 0 : err->code;
}
