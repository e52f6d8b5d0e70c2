/* prune.c - deletes old checkpoints: only the files that a manifest describes, and our own state.
 *
 * The manifest is first copied to PRUNING_PATH and then deleted. That copy goes last, so a pruning that is
 * cut off leaves nothing that passes for whole, and the next one knows what to finish. */
#include "server/transfer/prune.h"

#include "server/transfer/checkpoint.h"
#include "server/transfer/inventory.h"

static int delete_files(struct client *client, const struct checkpoint *checkpoint,
                        const struct manifest *manifest, struct error *err)
{
    SCOPED(doomed) doomed = {.at = checkpoint->at};

    /* Since a pruning was cut off, someone may have put other objects under these names. */
    for (size_t i = 0; i < manifest->files.count; i++) {
        int held = checkpoint_holds(client, checkpoint, &manifest->files.items[i], err);

        if (held < 0)
            return held;
        if (held)
            doomed_add(&doomed, manifest->files.items[i].path);
    }
    for (size_t i = 0; i < checkpoint->listing.objects.count; i++) {
        struct slice path = checkpoint->listing.objects.items[i].path;

        if (manifest_is_rank_path(path) || slice_starts_with(path, SLICE(ACTIVE_PATH_START)))
            doomed_add(&doomed, (const char *)path.data);
    }
    if (lake_delete(client, checkpoint->at, MANIFEST_PATH, err) < 0 ||
        doomed_delete(client, &doomed, err) < 0)
        return err->code;
    return lake_delete(client, checkpoint->at, PRUNING_PATH, err);
}

/* Returns 1 if it went. It looks again first: the checkpoint may have been archived anew since the inventory.
 */
static int prune_one(const struct transfer *transfer, struct location lake, const struct summary *summary,
                     struct error *err)
{
    SCOPED(checkpoint) checkpoint = {0};
    struct client *client = transfer->client;
    struct manifest manifest;

    if (checkpoint_load(transfer, lake, summary->name, &checkpoint, err) < 0)
        return err->code;
    if (checkpoint.manifest.exists) {
        manifest = checkpoint.manifest;
        if (manifest.order != summary->order)
            return 0;
        if (manifest_write(client, checkpoint.at, PRUNING_PATH, &manifest, err) < 0)
            return err->code;
    } else if (manifest_read(client, checkpoint.at, PRUNING_PATH, &checkpoint.arena, &manifest, err) < 0) {
        return err->code == ERR_CORRUPT ? 0 : err->code;
    }
    if (!manifest.exists)
        return 0;
    return delete_files(client, &checkpoint, &manifest, err) < 0 ? err->code : 1;
}

int checkpoints_prune(struct transfer *transfer, struct location lake, const char *name, uint64_t keep,
                      json_t *result, struct error *err)
{
    SCOPED(inventory) inventory = {0};
    bool dry_run = transfer->options.dry_run;

    if (inventory_take(transfer, lake, &inventory, err) < 0)
        return err->code;
    const struct summary *own = inventory_find(&inventory, name);
    bool will_be_newest = dry_run && json_flag_of(result, "committed");
    if (!will_be_newest && !(own && own->confirmed))
        return 0;

    bool is_older = will_be_newest;
    uint64_t seen = will_be_newest;
    for (size_t i = 0; i < inventory.checkpoints.count; i++) {
        const struct summary *summary = &inventory.checkpoints.items[i];

        seen += summary->confirmed && !(summary == own && will_be_newest);
        is_older |= summary == own;
        bool is_due = summary->confirmed ? is_older && seen > keep : summary->pruning && summary->order < 0;
        if (summary == own || summary->active || !is_due)
            continue;
        int pruned = dry_run ? 1 : prune_one(transfer, lake, summary, err);
        if (pruned < 0)
            return error_wrap(err, "'%s' is confirmed, but '%s' could not be pruned", name, summary->name);
        if (dry_run)
            result_add_step(transfer, result, "prune", summary->name);
        if (pruned)
            json_array_append_new(json_object_get(result, "pruned"), json_string(summary->name));
    }
    return 0;
}
