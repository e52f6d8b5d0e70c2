/* watch.c - follows a local folder of checkpoints, and ships each once it is marked. */
#include <string.h>

#include "server/transfer/inventory.h"
#include "server/transfer/locals.h"
#include "server/transfer/manifest.h"
#include "tarn/base/clock.h"

#define RETRY_MS_MAX (5 * MINUTE_MS)
#define CLOCK_SKEW_MS (5 * SECOND_MS)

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
    SCOPED(inventory) inventory = {0};
    const struct archive_request *request = &watch->request->archive;
    uint64_t newer = 0;

    if (request->keep == 0)
        return 0;
    if (inventory_take(watch->transfer, request->target, &inventory, err) < 0)
        return err->code;
    for (size_t i = 0; i < inventory.checkpoints.count; i++) {
        const struct summary *other = &inventory.checkpoints.items[i];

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

    if (locals_read_tree(watch->transfer, &watch->folder, local->name, &tree, err) < 0)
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
        locals_read(&watch->folder, &locals, err) < 0)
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
