#include "server/transfer/commit.h"

#include <string.h>

#include "server/transfer/inventory.h"
#include "server/transfer/upload.h"
#include "tarn/base/clock.h"

bool ranks_share_attempt(const struct manifest *a, const struct manifest *b)
{
    return a->world == b->world && strcmp(a->attempt, b->attempt) == 0;
}

static bool counts_with(const struct manifest *rank, const struct manifest *own)
{
    return ranks_share_attempt(rank, own) && rank->generation == own->generation && rank->finished &&
           rank->rank < own->world;
}

static void find_missing_ranks(struct checkpoint *checkpoint, const struct manifest *own, json_t *missing)
{
    bool *present = ARENA_ARRAY(&checkpoint->arena, bool, own->world);

    for (size_t i = 0; i < checkpoint->ranks.count; i++)
        if (counts_with(&checkpoint->ranks.items[i], own))
            present[checkpoint->ranks.items[i].rank] = true;
    for (uint64_t rank = 0; rank < own->world; rank++)
        if (!present[rank])
            json_array_append_new(missing, json_count(rank));
}

static bool have_same_content(const struct manifest_file *a, const struct manifest_file *b)
{
    return strcmp(a->path, b->path) == 0 && a->size == b->size && checksum_equal(&a->crc, &b->crc);
}

static int merge(struct checkpoint *checkpoint, const struct manifest *own, struct manifest *whole,
                 struct error *err)
{
    size_t kept = 0;

    for (size_t i = 0; i < checkpoint->ranks.count; i++) {
        const struct manifest *rank = &checkpoint->ranks.items[i];

        if (!counts_with(rank, own))
            continue;
        whole->saved_ms = MAX(whole->saved_ms, rank->saved_ms);
        for (size_t j = 0; j < rank->files.count; j++)
            *ARENA_PUSH(&checkpoint->arena, &whole->files) = rank->files.items[j];
    }
    manifest_sort(whole);
    for (size_t i = 0; i < whole->files.count; i++) {
        const struct manifest_file *file = &whole->files.items[i];

        if (kept == 0 || strcmp(file->path, whole->files.items[kept - 1].path) != 0)
            whole->files.items[kept++] = *file;
        else if (!have_same_content(file, &whole->files.items[kept - 1]))
            return error_set(err, ERR_CONFLICT, "two ranks have a file '%s', with different content",
                             file->path);
    }
    whole->files.count = kept;
    return 0;
}

static int check_files(struct client *client, const struct checkpoint *checkpoint, struct manifest *whole,
                       struct error *err)
{
    for (size_t i = 0; i < whole->files.count; i++) {
        struct manifest_file *file = &whole->files.items[i];
        int held = checkpoint_holds(client, checkpoint, file, err);

        if (held < 0)
            return held;
        if (!held)
            return error_set(
                err, ERR_CONFLICT,
                "'%s' was replaced or deleted in the lake after it was uploaded; archive it again",
                file->path);
        file->etag = lake_find(&checkpoint->listing, file->path)->etag;
    }
    return 0;
}

static bool is_committed(const struct checkpoint *checkpoint, const struct manifest *whole)
{
    const struct manifest *present = &checkpoint->manifest;

    if (!checkpoint->confirmed || present->files.count != whole->files.count ||
        present->world != whole->world)
        return false;
    for (size_t i = 0; i < whole->files.count; i++)
        if (!have_same_content(&present->files.items[i], &whole->files.items[i]))
            return false;
    return true;
}

static void doom_unless_named(struct doomed *doomed, const struct checkpoint *checkpoint,
                              const struct manifest *whole, const char *path)
{
    if (!manifest_find(whole, path) && lake_find(&checkpoint->listing, path))
        doomed_add(doomed, path);
}

/* Removes what earlier attempts left under this name, so that the folder holds the checkpoint and no more. */
static int clear_leftovers(struct client *client, struct checkpoint *checkpoint, const struct manifest *whole,
                           struct error *err)
{
    SCOPED(doomed) files = {.at = checkpoint->at};
    SCOPED(doomed) ranks = {.at = checkpoint->at};

    for (size_t i = 0; i < checkpoint->ranks.count; i++) {
        const struct manifest *rank = &checkpoint->ranks.items[i];

        for (size_t j = 0; j < rank->obsolete.count; j++)
            doom_unless_named(&files, checkpoint, whole, rank->obsolete.items[j]);
        for (size_t j = 0; j < rank->files.count; j++)
            doom_unless_named(&files, checkpoint, whole, rank->files.items[j].path);
        if (rank->rank >= whole->world)
            doomed_add(&ranks, manifest_rank_path(&checkpoint->arena, rank->rank));
    }
    if (doomed_delete(client, &files, err) < 0 || doomed_delete(client, &ranks, err) < 0)
        return err->code;
    return upload_sweep(client, checkpoint->at, NULL, err);
}

/* A commit comes after all before it, whatever the clocks say. But a watcher that catches up on an old
 * checkpoint must not make it the latest. */
static int choose_order(struct transfer *transfer, const struct archive_request *request,
                        struct manifest *whole, struct error *err)
{
    SCOPED(inventory) inventory = {0};

    if (inventory_take(transfer, request->target, &inventory, err) < 0)
        return err->code;
    whole->order = whole->committed_ms = clock_wall_ms();
    if (inventory.checkpoints.count > 0)
        whole->order = MAX(whole->order, inventory.checkpoints.items[0].order + 1);
    for (size_t i = 0; i < inventory.checkpoints.count && request->in_series; i++) {
        const struct summary *other = &inventory.checkpoints.items[i];

        if (other->confirmed && other->saved_ms > whole->saved_ms)
            whole->order = MIN(whole->order, other->order);
    }
    return 0;
}

int commit_checkpoint(struct transfer *transfer, const struct archive_request *request, const char *name,
                      const struct manifest *own, json_t *result, struct error *err)
{
    SCOPED(checkpoint) checkpoint = {0};
    struct client *client = transfer->client;
    struct manifest whole = {.world = own->world};
    json_t *missing = json_object_get(result, "waiting_for");

    if (checkpoint_load(transfer, request->target, name, &checkpoint, err) < 0 ||
        checkpoint_load_ranks(client, &checkpoint, err) < 0)
        return err->code;
    find_missing_ranks(&checkpoint, own, missing);
    if (json_array_size(missing) > 0) {
        result_set_text(result, "state", checkpoint.confirmed ? "confirmed" : "incomplete");
        if (checkpoint.confirmed)
            json_array_clear(missing);
        return 0;
    }
    if (merge(&checkpoint, own, &whole, err) < 0 || check_files(client, &checkpoint, &whole, err) < 0)
        return err->code;
    if (!is_committed(&checkpoint, &whole)) {
        if (choose_order(transfer, request, &whole, err) < 0 ||
            manifest_write(client, checkpoint.at, MANIFEST_PATH, &whole, err) < 0)
            return err->code;
        json_object_set_new(result, "committed", json_true());
    }
    result_set_text(result, "state", "confirmed");
    /* A key that may only add to the lake can still archive. */
    if (clear_leftovers(client, &checkpoint, &whole, err) < 0)
        transfer_note(transfer, "files of an earlier attempt stay: %s", err->message);
    return 0;
}
