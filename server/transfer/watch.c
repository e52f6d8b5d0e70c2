/* watch.c - a local folder of checkpoints: shipping each as it is marked, and listing them with the lake's.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "server/transfer/checkpoint.h"
#include "server/transfer/tree.h"
#include "tarn/base/clock.h"

#define RETRY_MS_MAX (5 * MINUTE_MS)
#define CLOCK_SKEW_MS (5 * SECOND_MS)

struct local {
    const char *name;
    bool is_marked;
    int64_t stamp_ns; /* when the marker was written; without one, when the folder was */
};

struct locals {
    struct arena arena;
    const char *marker;
    VECTOR(struct local) folders; /* oldest first */
};

static void locals_release(struct locals *locals)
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

static int read_locals(const struct descriptor *folder, struct locals *locals, struct error *err)
{
    if (folder_each(folder, ".", take_local, locals, err) < 0)
        return err->code;
    if (locals->folders.count > 1)
        qsort(locals->folders.items, locals->folders.count, sizeof(struct local), compare_oldest_first);
    return 0;
}

static int read_tree(const struct descriptor *folder, const char *name, struct tree *tree, struct error *err)
{
    SCOPED(descriptor) inner = {0};

    if (!descriptor_take(&inner, openat(folder->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)))
        return local_failure(err, "open the folder", name);
    return tree_read(&inner, tree, err);
}

struct history {
    int64_t shipped_stamp_ns, retry_at_ms, pause_ms;
};

struct watch {
    struct transfer *transfer;
    const struct watch_request *request;
    struct arena arena;
    struct map histories;
    struct descriptor folder;
};

static void watch_release(struct watch *watch)
{
    descriptor_release(&watch->folder);
    map_release(&watch->histories);
    arena_release(&watch->arena);
}

/* On nodes with disks of their own only rank 0 gets the marker, after all ranks have saved. The others see
 * that in the lake. Returns 1 if rank 0 has begun to archive this save. */
static int is_marked_by_rank_0(const struct watch *watch, const char *name, const struct tree *tree,
                               struct error *err)
{
    SCOPED(arena) arena = {0};
    const struct archive_request *request = &watch->request->archive;
    struct manifest first;

    if (manifest_read(watch->transfer->client, lake_folder(&arena, request->target, name),
                      manifest_rank_path(&arena, 0), &arena, &first, err) < 0)
        return err->code;
    return first.exists && first.world == request->world && strcmp(first.attempt, request->attempt) == 0 &&
           tree->files.count > 0 && first.saved_ms + CLOCK_SKEW_MS >= tree->newest_ms;
}

/* Returns 1 if --keep would prune it at once: most likely it was pruned before, and is only still on disk. */
static int is_superseded(const struct watch *watch, const char *name, const struct tree *tree,
                         struct error *err)
{
    SCOPED(inventory) survey = {0};
    const struct archive_request *request = &watch->request->archive;
    uint64_t newer = 0;

    if (request->keep == 0)
        return 0;
    if (survey_take(watch->transfer, request->target, &survey, err) < 0)
        return err->code;
    for (size_t i = 0; i < survey.checkpoints.count; i++) {
        const struct summary *other = &survey.checkpoints.items[i];

        newer += other->confirmed && other->saved_ms > tree->newest_ms && strcmp(other->name, name) != 0;
    }
    return newer >= request->keep;
}

/* Returns 1 once the checkpoint needs no more attention. */
static int ship(const struct watch *watch, const struct local *local, struct error *err)
{
    SCOPED(tree) tree = {0};
    SCOPED(document) result = {json_object()};
    struct archive_request request = watch->request->archive;

    if (read_tree(&watch->folder, local->name, &tree, err) < 0)
        return local->is_marked ? err->code : 0;
    int code = local->is_marked ? 1 : is_marked_by_rank_0(watch, local->name, &tree, err);
    if (code <= 0 || (code = is_superseded(watch, local->name, &tree, err)) != 0)
        return code;
    request.folder = arena_printf(&tree.arena, "%s/%s", request.folder, local->name);
    request.in_series = true;
    if (transfer_archive(watch->transfer, &request, result.json, err) < 0)
        return err->code;
    watch->request->report(watch->request->context, result.json);
    return 1;
}

static struct history *history_of(struct watch *watch, const char *name)
{
    struct history *history = map_get(&watch->histories, slice_from(name));

    if (!history) {
        history = ARENA_NEW(&watch->arena, struct history);
        history->shipped_stamp_ns = INT64_MIN;
        map_put(&watch->histories, slice_from(name), history);
    }
    return history;
}

/* Waiting does not mend these. */
static bool ends_watch(const struct error *err)
{
    return err->code == ERR_CANCELLED || err->code == ERR_DENIED || err->code == ERR_NO_SPACE ||
           err->code == ERR_NOT_FOUND;
}

static int look_once(struct watch *watch, bool is_only_look, struct error *err)
{
    SCOPED(locals) locals = {.marker = watch->request->marker};
    struct error failure = {0};

    if (folder_open(watch->transfer, watch->request->archive.folder, FOLDER_WRITE, &watch->folder, err) < 0 ||
        read_locals(&watch->folder, &locals, err) < 0)
        return err->code;
    for (size_t i = 0; i < locals.folders.count; i++) {
        const struct local *local = &locals.folders.items[i];
        struct history *history = history_of(watch, local->name);

        if ((!local->is_marked && watch->request->archive.rank == 0) ||
            history->shipped_stamp_ns == local->stamp_ns || clock_monotonic_ms() < history->retry_at_ms)
            continue;
        int code = ship(watch, local, err);
        if (code > 0)
            *history = (struct history){.shipped_stamp_ns = local->stamp_ns};
        if (code >= 0)
            continue;
        error_wrap(err, "'%s' is not archived", local->name);
        if (ends_watch(err))
            return code;
        failure = *err;
        history->pause_ms = MIN(MAX(2 * history->pause_ms, watch->request->interval_ms), RETRY_MS_MAX);
        history->retry_at_ms = clock_monotonic_ms() + history->pause_ms;
        transfer_note(watch->transfer, "%s%s", err->message, is_only_look ? "" : "; it will be tried again");
    }
    *err = failure;
    return is_only_look ? failure.code : 0;
}

int transfer_watch(struct transfer *transfer, const struct watch_request *request, struct error *err)
{
    SCOPED(watch) watch = {.transfer = transfer, .request = request};

    if (request->once || transfer->options.dry_run)
        return look_once(&watch, true, err);
    while (look_once(&watch, false, err) == 0)
        if (client_pause(transfer->client, request->interval_ms, err) < 0)
            break;
    return err->code == ERR_CANCELLED ? 0 : err->code;
}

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
static int find_locals(struct transfer *transfer, const char *path, const struct inventory *survey,
                       struct descriptor *folder, struct locals *locals, struct error *err)
{
    struct file_state marker;

    if (folder_open(transfer, path, FOLDER_READ, folder, err) < 0 ||
        file_state_at(folder->fd, locals->marker, true, &marker, err) < 0 ||
        read_locals(folder, locals, err) < 0)
        return err->code;
    char *resolved = realpath(path, NULL);
    const char *name = arena_string(&locals->arena, slice_from(resolved ? path_leaf(resolved) : ""));
    free(resolved);
    if (marker.kind == FILE_ABSENT && !survey_find(survey, name))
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
    SCOPED(inventory) survey = {0};
    SCOPED(descriptor) parent = {0};
    SCOPED(locals) locals = {.marker = marker};
    json_t *rows = json_array();

    json_object_set_new(result, "checkpoints", rows);
    if (survey_take(transfer, lake, &survey, err) < 0 ||
        (folder && find_locals(transfer, folder, &survey, &parent, &locals, err) < 0))
        return err->code;
    for (int confirmed = 1; confirmed >= 0; confirmed--)
        for (size_t i = survey.checkpoints.count; i-- > 0;)
            if (survey.checkpoints.items[i].confirmed == confirmed)
                add_lake_row(rows, &survey.checkpoints.items[i],
                             is_among(&locals, survey.checkpoints.items[i].name));
    for (size_t i = 0; i < locals.folders.count; i++) {
        SCOPED(tree) tree = {0};
        const char *name = locals.folders.items[i].name;

        if (survey_find(&survey, name))
            continue;
        int code = read_tree(&parent, name, &tree, err);
        json_t *row = add_row(rows, name, "local", true, tree.files.count, tree.bytes);
        if (code < 0)
            result_set_text(row, "detail", err->message);
    }
    return 0;
}
