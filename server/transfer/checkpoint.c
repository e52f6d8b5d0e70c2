#include "server/transfer/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/transfer/jobs.h"
#include "server/transfer/presence.h"

void checkpoint_release(struct checkpoint *checkpoint)
{
    lake_listing_release(&checkpoint->listing);
    arena_release(&checkpoint->arena);
    *checkpoint = (struct checkpoint){0};
}

int checkpoint_check_name(const char *name, struct error *err)
{
    const char *flaw = strchr(name, '/') ? "it has a slash" : path_flaw(slice_from(name));

    return flaw ? error_set(err, ERR_INVALID, "'%s' cannot be a checkpoint's name: %s", name, flaw) : 0;
}

int checkpoint_holds(struct client *client, const struct checkpoint *checkpoint,
                     const struct manifest_file *file, struct error *err)
{
    SCOPED(arena) arena = {0};
    const struct lake_object *object = lake_find(&checkpoint->listing, file->path);
    struct client_info info;

    if (!object || object->size != file->size)
        return 0;
    if (strcmp(object->etag, file->etag) == 0)
        return 1;
    /* A copy that was made with other part sizes has another ETag, but the same CRC. */
    if (client_head(client, lake_name(&arena, checkpoint->at, file->path), 0, &info, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    return !info.composite && checksum_equal(&info.checksum, &file->crc);
}

int checkpoint_load(const struct transfer *transfer, struct location lake, const char *name,
                    struct checkpoint *out, struct error *err)
{
    struct client *client = transfer->client;

    out->at = lake_folder(&out->arena, lake, name);
    /* The manifest comes first: a listing from before it was written could lack files. */
    if (manifest_read(client, out->at, MANIFEST_PATH, &out->arena, &out->manifest, err) < 0) {
        if (err->code != ERR_CORRUPT)
            return err->code;
        out->flaw = arena_string(&out->arena, slice_from(err->message));
    }
    if (lake_list(transfer, out->at, &out->listing, err) < 0)
        return err->code;
    for (size_t i = 0; i < out->manifest.files.count && !out->flaw; i++) {
        const struct manifest_file *file = &out->manifest.files.items[i];
        int held = checkpoint_holds(client, out, file, err);

        if (held < 0)
            return held;
        if (!held)
            out->flaw =
                arena_printf(&out->arena, "'%s' is missing, or not what the manifest describes", file->path);
    }
    out->confirmed = out->manifest.exists && !out->flaw;
    return 0;
}

bool checkpoint_is_rank_path(struct slice path)
{
    return slice_starts_with(path, SLICE(RANK_PATH_START));
}

int checkpoint_load_ranks(struct client *client, struct checkpoint *checkpoint, struct error *err)
{
    for (size_t i = 0; i < checkpoint->listing.objects.count; i++) {
        struct slice path = checkpoint->listing.objects.items[i].path;
        struct manifest rank;

        if (!checkpoint_is_rank_path(path))
            continue;
        if (manifest_read(client, checkpoint->at, (const char *)path.data, &checkpoint->arena, &rank, err) <
                0 &&
            err->code != ERR_CORRUPT)
            return err->code;
        if (rank.exists && slice_is(path, manifest_rank_path(&checkpoint->arena, rank.rank)))
            *ARENA_PUSH(&checkpoint->arena, &checkpoint->ranks) = rank;
    }
    return 0;
}

struct surveying {
    const struct transfer *transfer;
    struct location lake;
    struct inventory *survey;
};

static int take_folder(void *context, const struct client_entry *entry, struct error *err)
{
    const struct surveying *surveying = context;
    struct inventory *survey = surveying->survey;
    struct slice name = slice_skip(entry->key, strlen(surveying->lake.prefix));

    if (!entry->is_folder || name.size == 0)
        return 0;
    if (transfer_admit_file(surveying->transfer, survey->checkpoints.count, err) < 0)
        return err->code;
    name.size--;
    if (!path_flaw(name))
        *ARENA_PUSH(&survey->arena, &survey->checkpoints) =
            (struct summary){.name = arena_string(&survey->arena, name), .order = -1};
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
    const struct surveying *surveying = context;
    struct summary *summary = &surveying->survey->checkpoints.items[index];
    SCOPED(arena) arena = {0};
    SCOPED(checkpoint) checkpoint = {0};
    const struct manifest *manifest = &checkpoint.manifest;

    if (read_state_folder(surveying->transfer, lake_folder(&arena, surveying->lake, summary->name), summary,
                          err) < 0)
        return err->code;
    /* A neighbour that is not ours may be a data set of any size. */
    if (!summary->is_ours)
        return 0;
    if (checkpoint_load(surveying->transfer, surveying->lake, summary->name, &checkpoint, err) < 0)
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

int survey_take(struct transfer *transfer, struct location lake, struct inventory *out, struct error *err)
{
    struct surveying surveying = {transfer, lake, out};

    if (client_list(transfer->client, (struct client_object){lake.bucket, slice_from(lake.prefix)}, true,
                    take_folder, &surveying, err) < 0)
        return error_wrap(err, "cannot list s3://%s/%s", lake.bucket, lake.prefix);
    if (jobs_each(transfer, out->checkpoints.count, summarise, &surveying, err) < 0)
        return err->code;
    if (out->checkpoints.count > 1)
        qsort(out->checkpoints.items, out->checkpoints.count, sizeof(struct summary), compare_newest_first);
    return 0;
}

struct summary *survey_find(const struct inventory *survey, const char *name)
{
    for (size_t i = 0; i < survey->checkpoints.count; i++)
        if (strcmp(survey->checkpoints.items[i].name, name) == 0)
            return &survey->checkpoints.items[i];
    return NULL;
}

void inventory_release(struct inventory *survey)
{
    arena_release(&survey->arena);
}
