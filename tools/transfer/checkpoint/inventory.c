#include "tools/transfer/checkpoint/inventory.h"

#include <stdio.h>
#include <string.h>

#include "tools/transfer/checkpoint/checkpoint.h"
#include "tools/transfer/checkpoint/heartbeat.h"
#include "tools/transfer/checkpoint/revision.h"
#include "tools/transfer/copy/parallel.h"

#define CONFLICT_NOTES_MAX 3

struct stocktaking {
    const struct transfer *transfer;
    struct location remote;
    struct inventory *inventory;
};

static int take_folder(void *context, const struct client_entry *entry, struct error *err)
{
    const struct stocktaking *stocktaking = context;
    struct inventory *inventory = stocktaking->inventory;
    struct slice name = slice_skip(entry->key, strlen(stocktaking->remote.prefix));

    if (!entry->is_folder || name.size == 0)
        return 0;
    if (transfer_admit_file(stocktaking->transfer, inventory->checkpoints.count, err) < 0)
        return err->code;
    name.size--;
    if (!path_flaw(name))
        *ARENA_PUSH(&inventory->arena, &inventory->checkpoints) =
            (struct summary){.key.name = arena_string(&inventory->arena, name)};
    return 0;
}

int summary_read_state(const struct transfer *transfer, struct location at, struct summary *summary,
                       struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(remote_listing) state = {.spare = checkpoint_spare_objects(transfer)};

    if (remote_list(transfer, remote_folder(&arena, at, STATE_FOLDER), &state, err) < 0)
        return err->code;
    summary->is_ours = state.objects.count > 0;
    for (size_t i = 0; i < state.objects.count; i++) {
        const char *path = arena_printf(&arena, STATE_FOLDER "/%s", state.objects.items[i].path.data);
        bool is_heartbeat = slice_starts_with(slice_from(path), SLICE(ACTIVE_PATH_START));
        int alive =
            is_heartbeat && !summary->active ? rank_heartbeat_check(transfer->client, at, path, err) : 0;

        if (alive < 0)
            return alive;
        summary->active |= alive;
        summary->has_heartbeat |= is_heartbeat;
        summary->pruning |= strcmp(path, PRUNING_PATH) == 0;
        summary->pinned |= strcmp(path, PIN_PATH) == 0;
        summary->has_incoming |= slice_starts_with(slice_from(path), SLICE(INCOMING_PATH_START));
    }
    return 0;
}

/* Returns 1 if a manifest must have been there: all ranks finished one save, and none was cut off. */
static int has_lost_manifest(struct client *client, struct checkpoint *checkpoint, struct error *err)
{
    size_t finished = 0;

    for (size_t i = 0; i < checkpoint->listing.objects.count; i++)
        if (slice_starts_with(checkpoint->listing.objects.items[i].path, SLICE(ACTIVE_PATH_START)))
            return 0;
    /* With a manifest in the listing, the commit came just now. */
    if (remote_find(&checkpoint->listing, MANIFEST_PATH) || remote_find(&checkpoint->listing, PRUNING_PATH))
        return 0;
    if (checkpoint_load_ranks(client, checkpoint, err) < 0)
        return err->code;
    const struct manifest *ranks = checkpoint->ranks.items;
    for (size_t i = 0; i < checkpoint->ranks.count; i++)
        finished += ranks[i].finished && ranks[i].generation == ranks[0].generation &&
                    ranks_share_attempt(&ranks[i], &ranks[0]) && ranks_overlap(&ranks[i], &ranks[0]);
    return finished > 0 && finished == ranks[0].world;
}

static int summarise(void *context, size_t index, struct error *err)
{
    const struct stocktaking *stocktaking = context;
    struct summary *summary = &stocktaking->inventory->checkpoints.items[index];
    SCOPED(arena) arena = {0};
    SCOPED(checkpoint) checkpoint = {0};
    const struct manifest *manifest = &checkpoint.manifest;

    if (summary_read_state(stocktaking->transfer,
                           remote_folder(&arena, stocktaking->remote, summary->key.name), summary, err) < 0)
        return err->code;
    /* A neighbour that is not ours may be a data set of any size. */
    if (!summary->is_ours)
        return 0;
    if (checkpoint_load(stocktaking->transfer, stocktaking->remote, summary->key.name, &checkpoint, err) < 0)
        return err->code;
    int lost = manifest->exists ? 0 : has_lost_manifest(stocktaking->transfer->client, &checkpoint, err);
    if (lost < 0)
        return lost;
    (void)snprintf(summary->flaw, sizeof summary->flaw, "%s",
                   checkpoint.flaw ? checkpoint.flaw
                   : lost          ? "its manifest is missing"
                                   : "");
    summary->confirmed = checkpoint.confirmed;
    summary->is_unverified = checkpoint.is_unverified;
    summary->has_layout = manifest->trainer != NULL;
    summary->key.is_committed = manifest->exists;
    summary->key.is_file = manifest->is_file;
    summary->key.is_unfinished = manifest->has_torn_file;
    summary->looks_unfinished = manifest->looks_unfinished;
    summary->key.saved_ms = manifest->saved_ms;
    summary->key.committed_ms = manifest->committed_ms;
    summary->content_hash = manifest_content_hash(manifest);
    summary->files = manifest->files.count;
    summary->bytes = manifest_bytes(manifest);
    for (size_t i = 0; i < checkpoint.listing.objects.count && !manifest->exists; i++)
        if (!path_flaw(checkpoint.listing.objects.items[i].path)) {
            summary->files++;
            summary->bytes += checkpoint.listing.objects.items[i].size;
        }
    return 0;
}

/* A script's own layout may only resemble a trainer's, and then none of its checkpoints looks finished. */
static bool knows_layout(const struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->checkpoints.count; i++)
        if (inventory->checkpoints.items[i].has_layout)
            return true;
    return false;
}

bool inventory_is_unfinished(const struct inventory *inventory, const struct manifest *manifest)
{
    return manifest->has_torn_file || (manifest->looks_unfinished && knows_layout(inventory));
}

int inventory_take(struct transfer *transfer, struct location remote, struct inventory *out,
                   struct error *err)
{
    struct stocktaking stocktaking = {transfer, remote, out};

    if (client_list(transfer->client, (struct client_object){remote.bucket, slice_from(remote.prefix)}, true,
                    take_folder, &stocktaking, err) < 0)
        return error_wrap(err, "cannot list s3://%s/%s", remote.bucket, remote.prefix);
    if (parallel_each(transfer, out->checkpoints.count, summarise, &stocktaking, err) < 0)
        return err->code;
    if (knows_layout(out))
        for (size_t i = 0; i < out->checkpoints.count; i++)
            out->checkpoints.items[i].key.is_unfinished |= out->checkpoints.items[i].looks_unfinished;
    order_sort(out->checkpoints.items, out->checkpoints.count, sizeof(struct summary));
    return 0;
}

struct summary *inventory_find(const struct inventory *inventory, const char *name)
{
    for (size_t i = 0; i < inventory->checkpoints.count; i++)
        if (strcmp(inventory->checkpoints.items[i].key.name, name) == 0)
            return &inventory->checkpoints.items[i];
    return NULL;
}

void inventory_suppose(struct inventory *inventory, const char *name, bool is_file, int64_t saved_ms)
{
    struct summary *summary = inventory_find(inventory, name);

    if (!summary)
        summary = ARENA_PUSH(&inventory->arena, &inventory->checkpoints);
    *summary = (struct summary){
        .key = {name, .is_committed = true, .is_file = is_file, .saved_ms = saved_ms,
                .committed_ms = clock_wall_ms()},
        .confirmed = true,
        .pinned = summary->pinned,
    };
    order_sort(inventory->checkpoints.items, inventory->checkpoints.count, sizeof *summary);
}

const struct summary *inventory_find_conflict(const struct inventory *inventory,
                                              const struct summary *summary)
{
    for (const struct summary *other = inventory->checkpoints.items; other < summary; other++)
        if (summary->confirmed && other->confirmed && order_conflicts(&other->key, &summary->key))
            return other;
    return NULL;
}

void inventory_report_conflicts(struct transfer *transfer, const struct inventory *inventory, json_t *result)
{
    json_t *conflicts = json_array();

    json_object_set_new(result, "conflicts", conflicts);
    for (size_t i = 0; i < inventory->checkpoints.count; i++) {
        const struct summary *earlier = &inventory->checkpoints.items[i];
        const struct summary *later = inventory_find_conflict(inventory, earlier);

        if (!later)
            continue;
        bool by_time = later->key.saved_ms > earlier->key.saved_ms;
        json_array_append_new(
            conflicts, json_pack("{s:s, s:s}", "later", later->key.name, "earlier", earlier->key.name));
        if (json_array_size(conflicts) <= CONFLICT_NOTES_MAX)
            transfer_note(
                transfer,
                "the order is in conflict: '%s' was saved after '%s', which has the higher number; '%s' "
                "counts as the later, and --keep prunes neither for the other",
                (by_time ? later : earlier)->key.name, (by_time ? earlier : later)->key.name,
                later->key.name);
    }
    if (json_array_size(conflicts) > CONFLICT_NOTES_MAX)
        transfer_note(transfer, "'tarn archive --list' shows %zu more such conflicts",
                      json_array_size(conflicts) - CONFLICT_NOTES_MAX);
}

void inventory_release(struct inventory *inventory)
{
    arena_release(&inventory->arena);
}
