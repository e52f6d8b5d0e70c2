#include "server/transfer/inventory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/transfer/checkpoint.h"
#include "server/transfer/jobs.h"
#include "server/transfer/presence.h"

struct stocktaking {
    const struct transfer *transfer;
    struct location lake;
    struct inventory *inventory;
};

static int take_folder(void *context, const struct client_entry *entry, struct error *err)
{
    const struct stocktaking *stocktaking = context;
    struct inventory *inventory = stocktaking->inventory;
    struct slice name = slice_skip(entry->key, strlen(stocktaking->lake.prefix));

    if (!entry->is_folder || name.size == 0)
        return 0;
    if (transfer_admit_file(stocktaking->transfer, inventory->checkpoints.count, err) < 0)
        return err->code;
    name.size--;
    if (!path_flaw(name))
        *ARENA_PUSH(&inventory->arena, &inventory->checkpoints) =
            (struct summary){.name = arena_string(&inventory->arena, name), .order = -1};
    return 0;
}

static int read_state_folder(const struct transfer *transfer, struct location at, struct summary *summary,
                             struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(lake_listing) state = {0};

    if (lake_list(transfer, lake_folder(&arena, at, STATE_FOLDER), &state, err) < 0)
        return err->code;
    summary->is_ours = state.objects.count > 0;
    for (size_t i = 0; i < state.objects.count; i++) {
        const char *path = arena_printf(&arena, STATE_FOLDER "/%s", state.objects.items[i].path.data);
        bool tells = !summary->active && slice_starts_with(slice_from(path), SLICE(ACTIVE_PATH_START));
        int alive = tells ? presence_check(transfer->client, at, path, err) : 0;

        if (alive < 0)
            return alive;
        summary->active |= alive;
        summary->pruning |= strcmp(path, PRUNING_PATH) == 0;
    }
    return 0;
}

static int summarise(void *context, size_t index, struct error *err)
{
    const struct stocktaking *stocktaking = context;
    struct summary *summary = &stocktaking->inventory->checkpoints.items[index];
    SCOPED(arena) arena = {0};
    SCOPED(checkpoint) checkpoint = {0};
    const struct manifest *manifest = &checkpoint.manifest;

    if (read_state_folder(stocktaking->transfer, lake_folder(&arena, stocktaking->lake, summary->name),
                          summary, err) < 0)
        return err->code;
    /* A neighbour that is not ours may be a data set of any size. */
    if (!summary->is_ours)
        return 0;
    if (checkpoint_load(stocktaking->transfer, stocktaking->lake, summary->name, &checkpoint, err) < 0)
        return err->code;
    summary->confirmed = checkpoint.confirmed;
    (void)snprintf(summary->flaw, sizeof summary->flaw, "%s", checkpoint.flaw ? checkpoint.flaw : "");
    summary->order = manifest->exists ? manifest->order : -1;
    summary->saved_ms = manifest->saved_ms;
    summary->committed_ms = manifest->committed_ms;
    summary->files = manifest->files.count;
    summary->bytes = manifest_bytes(manifest);
    for (size_t i = 0; i < checkpoint.listing.objects.count && !manifest->exists; i++)
        if (!path_flaw(checkpoint.listing.objects.items[i].path)) {
            summary->files++;
            summary->bytes += checkpoint.listing.objects.items[i].size;
        }
    return 0;
}

static int compare_newest_first(const void *a, const void *b)
{
    const struct summary *first = a, *second = b;

    if (first->order != second->order)
        return first->order > second->order ? -1 : 1;
    if (first->saved_ms != second->saved_ms)
        return first->saved_ms > second->saved_ms ? -1 : 1;
    return strverscmp(second->name, first->name);
}

int inventory_take(struct transfer *transfer, struct location lake, struct inventory *out, struct error *err)
{
    struct stocktaking stocktaking = {transfer, lake, out};

    if (client_list(transfer->client, (struct client_object){lake.bucket, slice_from(lake.prefix)}, true,
                    take_folder, &stocktaking, err) < 0)
        return error_wrap(err, "cannot list s3://%s/%s", lake.bucket, lake.prefix);
    if (jobs_each(transfer, out->checkpoints.count, summarise, &stocktaking, err) < 0)
        return err->code;
    if (out->checkpoints.count > 1)
        qsort(out->checkpoints.items, out->checkpoints.count, sizeof(struct summary), compare_newest_first);
    return 0;
}

struct summary *inventory_find(const struct inventory *inventory, const char *name)
{
    for (size_t i = 0; i < inventory->checkpoints.count; i++)
        if (strcmp(inventory->checkpoints.items[i].name, name) == 0)
            return &inventory->checkpoints.items[i];
    return NULL;
}

void inventory_release(struct inventory *inventory)
{
    arena_release(&inventory->arena);
}
