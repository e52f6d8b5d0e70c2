#include "tools/transfer/checkpoint/commit.h"

#include <string.h>

#include "tools/transfer/checkpoint/inventory.h"
#include "tools/transfer/checkpoint/revision.h"
#include "tools/transfer/checkpoint/settle.h"
#include "tools/transfer/copy/upload.h"

struct commit {
    struct transfer *transfer;
    const struct archive_request *request;
    const char *name;
    const struct manifest *own;
    struct checkpoint checkpoint;
    struct manifest whole;
};

static void commit_release(struct commit *commit)
{
    checkpoint_release(&commit->checkpoint);
}

bool ranks_share_save(const struct archive_request *request, const struct manifest *a,
                      const struct manifest *b)
{
    return ranks_share_attempt(a, b) && (request->is_attempt_unique || ranks_overlap(a, b));
}

/* A rank that still has the committed save is not combined with one that has the next. */
static bool counts(const struct commit *commit, const struct manifest *rank)
{
    const struct manifest *own = commit->own, *base = &commit->checkpoint.manifest;

    return ranks_share_save(commit->request, rank, own) && rank->generation == own->generation &&
           rank->finished && rank->rank < own->world &&
           (!base->exists || (rank->written_ms > base->written_ms) == (own->written_ms > base->written_ms));
}

static void find_missing_ranks(struct commit *commit, json_t *missing)
{
    struct checkpoint *checkpoint = &commit->checkpoint;
    const struct manifest *own = commit->own, *stale = NULL;
    bool *present = ARENA_ARRAY(&checkpoint->arena, bool, own->world);

    for (size_t i = 0; i < checkpoint->ranks.count; i++) {
        const struct manifest *rank = &checkpoint->ranks.items[i];

        if (counts(commit, rank))
            present[rank->rank] = true;
        else if (ranks_share_attempt(rank, own) && !ranks_share_save(commit->request, rank, own))
            stale = rank;
    }
    for (uint64_t rank = 0; rank < own->world; rank++)
        if (!present[rank])
            json_array_append_new(missing, json_count(rank));
    if (stale && !checkpoint->confirmed)
        transfer_note(
            commit->transfer,
            "rank %llu has files of '%s' from another time, which are left out; if they are of this "
            "save, give all ranks the same --attempt",
            (unsigned long long)stale->rank, commit->name);
}

static void add_rank(struct arena *arena, struct manifest *whole, const struct manifest *rank,
                     struct map *folders)
{
    whole->saved_ms = MAX(whole->saved_ms, rank->saved_ms);
    whole->written_ms = MAX(whole->written_ms, rank->written_ms);
    whole->is_file &= rank->is_file;
    whole->looks_unfinished |= rank->looks_unfinished;
    whole->has_torn_file |= rank->has_torn_file;
    if (rank->rank == 0) {
        whole->trainer = rank->trainer;
        whole->marker = rank->marker;
        whole->pointer = rank->pointer;
        whole->pointer_text = rank->pointer_text;
    }
    for (size_t i = 0; i < rank->files.count; i++)
        *ARENA_PUSH(arena, &whole->files) = rank->files.items[i];
    for (size_t i = 0; i < rank->empty_folders.count; i++)
        if (!map_put(folders, slice_from(rank->empty_folders.items[i]), folders))
            *ARENA_PUSH(arena, &whole->empty_folders) = rank->empty_folders.items[i];
}

static int merge(struct commit *commit, struct error *err)
{
    SCOPED(map) folders = {0};
    struct checkpoint *checkpoint = &commit->checkpoint;
    struct manifest *whole = &commit->whole;
    size_t kept = 0;

    *whole = (struct manifest){.world = commit->own->world, .is_file = true};
    for (size_t i = 0; i < checkpoint->ranks.count; i++)
        if (counts(commit, &checkpoint->ranks.items[i]))
            add_rank(&checkpoint->arena, whole, &checkpoint->ranks.items[i], &folders);
    manifest_sort(whole);
    for (size_t i = 0; i < whole->files.count; i++) {
        const struct manifest_file *file = &whole->files.items[i];

        if (kept == 0 || strcmp(file->path, whole->files.items[kept - 1].path) != 0)
            whole->files.items[kept++] = *file;
        else if (!manifest_same_bytes(file, &whole->files.items[kept - 1]))
            return error_set(err, ERR_CONFLICT, "two ranks have a file '%s', with different content",
                             file->path);
    }
    whole->files.count = kept;
    return 0;
}

static int place_files(struct commit *commit, struct error *err)
{
    for (size_t i = 0; i < commit->whole.files.count; i++) {
        struct manifest_file *file = &commit->whole.files.items[i];
        struct placement placement = checkpoint_placement_of(&commit->checkpoint, file);

        if ((!placement.object || placement.is_unverified) &&
            checkpoint_locate(commit->transfer->client, &commit->checkpoint, file, &placement, err) < 0)
            return err->code;
        if (!placement.object || placement.is_unverified)
            return error_set(
                err, ERR_CONFLICT,
                "'%s' was replaced or deleted in the lake after it was uploaded; archive it again",
                file->path);
        file->etag = placement.object->etag;
        file->incoming = is_incoming(placement.object) ? remote_path(placement.object) : NULL;
    }
    return 0;
}

static bool is_committed(const struct commit *commit)
{
    const struct manifest *base = &commit->checkpoint.manifest, *whole = &commit->whole;

    if (!commit->checkpoint.confirmed || base->files.count != whole->files.count ||
        base->world != whole->world || base->looks_unfinished != whole->looks_unfinished ||
        base->has_torn_file != whole->has_torn_file)
        return false;
    for (size_t i = 0; i < whole->files.count; i++) {
        const struct manifest_file *a = &base->files.items[i], *b = &whole->files.items[i];

        if (strcmp(a->path, b->path) != 0 || !manifest_same_bytes(a, b) ||
            a->is_executable != b->is_executable)
            return false;
    }
    return true;
}

static void supersede(struct commit *commit, const char *path, struct map *seen)
{
    const struct remote_object *object = remote_find(&commit->checkpoint.listing, path);

    if (object && !manifest_find(&commit->whole, path) && !map_put(seen, object->path, seen))
        *ARENA_PUSH(&commit->checkpoint.arena, &commit->whole.superseded) =
            (struct manifest_file){.path = path, .size = object->size, .etag = object->etag};
}

/* What earlier saves and attempts left under this name. Other people's objects are not among it. */
static void find_superseded(struct commit *commit)
{
    SCOPED(map) seen = {0};
    const struct checkpoint *checkpoint = &commit->checkpoint;
    const struct manifest *base = &checkpoint->manifest;

    for (size_t i = 0; i < base->files.count; i++)
        supersede(commit, base->files.items[i].path, &seen);
    for (size_t i = 0; i < base->superseded.count; i++)
        if (checkpoint_has_object(checkpoint, &base->superseded.items[i]))
            supersede(commit, base->superseded.items[i].path, &seen);
    for (size_t i = 0; i < checkpoint->ranks.count; i++) {
        const struct manifest *rank = &checkpoint->ranks.items[i];

        for (size_t j = 0; j < rank->obsolete.count; j++)
            supersede(commit, rank->obsolete.items[j], &seen);
        for (size_t j = 0; j < rank->files.count; j++)
            if (!rank->files.items[j].incoming)
                supersede(commit, rank->files.items[j].path, &seen);
    }
}

/* A copy under another name, as by "cp -r step-200 good", is as old as its original. */
static int date_as_original(struct commit *commit, struct error *err)
{
    SCOPED(inventory) inventory = {0};
    uint64_t hash = manifest_content_hash(&commit->whole);

    /* A neighbour that cannot be read must not hold up the commit. */
    if (inventory_take(commit->transfer, commit->request->target, &inventory, err) < 0)
        return err->code == ERR_CANCELLED || err->code == ERR_UNAVAILABLE ? err->code : 0;
    for (size_t i = 0; i < inventory.checkpoints.count; i++) {
        const struct summary *other = &inventory.checkpoints.items[i];

        if (other->confirmed && other->content_hash == hash)
            commit->whole.saved_ms = MIN(commit->whole.saved_ms, other->key.saved_ms);
    }
    return 0;
}

static int write_manifest(struct commit *commit, const struct revision *revision, struct error *err)
{
    const struct manifest *base = &commit->checkpoint.manifest;
    struct manifest *whole = &commit->whole;

    if (revision->is_new_save && date_as_original(commit, err) < 0)
        return err->code;
    whole->committed_ms = MAX(clock_wall_ms(), base->committed_ms + 1);
    find_superseded(commit);
    return manifest_write(commit->transfer->client, commit->checkpoint.at, MANIFEST_PATH, whole, err);
}

static int clear_attempts(struct commit *commit, struct error *err)
{
    struct checkpoint *checkpoint = &commit->checkpoint;
    SCOPED(delete_batch) ranks = {.at = checkpoint->at};

    for (size_t i = 0; i < checkpoint->ranks.count; i++)
        if (checkpoint->ranks.items[i].rank >= commit->whole.world)
            delete_batch_add(&ranks, manifest_rank_path(&checkpoint->arena, checkpoint->ranks.items[i].rank));
    /* What a killed pruning left would hold up every commit. */
    if (remote_find(&checkpoint->listing, PRUNING_PATH))
        delete_batch_add(&ranks, PRUNING_PATH);
    if (delete_batch_send(commit->transfer->client, &ranks, err) < 0)
        return err->code;
    return upload_sweep(commit->transfer->client, checkpoint->at, NULL, err);
}

/* A save keeps its time. Once it was seen whole, it stays so, whatever its folder looks like by now. */
static void keep_same_save(struct manifest *whole, const struct manifest *base)
{
    whole->saved_ms = base->saved_ms;
    whole->written_ms = base->written_ms;
    whole->looks_unfinished &= base->looks_unfinished;
    whole->has_torn_file &= base->has_torn_file;
}

static int commit_ranks(struct commit *commit, bool may_shrink, json_t *result, struct error *err)
{
    const struct checkpoint *checkpoint = &commit->checkpoint;

    if (merge(commit, err) < 0)
        return err->code;
    struct revision revision = revision_between(&checkpoint->manifest, &checkpoint->manifest, &commit->whole);
    if (!revision.is_new_save && revision.lost && !may_shrink)
        return error_set(err, ERR_EXISTS, "the lake has the same save with '%s', which no rank has now",
                         revision.lost);
    if (!revision.is_new_save)
        keep_same_save(&commit->whole, &checkpoint->manifest);
    /* A run without --marker does not know the one that an earlier run was given. */
    const char *marker = checkpoint->manifest.marker;
    if (!commit->whole.marker && marker && manifest_find(&commit->whole, marker))
        commit->whole.marker = marker;
    if (place_files(commit, err) < 0)
        return err->code;
    bool is_news = !is_committed(commit);
    /* Comparing the files has verified another tool's copies, and the manifest can name their ETags now. */
    if ((is_news || checkpoint->is_unverified) && write_manifest(commit, &revision, err) < 0)
        return err->code;
    json_object_set_new(result, "committed", json_boolean(is_news));
    result_set_text(result, "state", "confirmed");
    /* A key that may only add to the lake can still archive. */
    if (clear_attempts(commit, err) < 0)
        transfer_note(commit->transfer, "files of an earlier attempt stay: %s", err->message);
    return 0;
}

/* A pruning of the earlier save deletes this rank's manifest with it, and may not have ended yet. */
static bool was_pruned_meanwhile(struct commit *commit)
{
    struct checkpoint *checkpoint = &commit->checkpoint;

    return !checkpoint->manifest.exists &&
           (remote_find(&checkpoint->listing, PRUNING_PATH) ||
            !remote_find(&checkpoint->listing, manifest_rank_path(&checkpoint->arena, commit->own->rank)));
}

int commit_checkpoint(struct transfer *transfer, const struct archive_request *request, const char *name,
                      const struct manifest *own, bool may_shrink, json_t *result, struct error *err)
{
    SCOPED(commit) commit = {.transfer = transfer, .request = request, .name = name, .own = own};
    json_t *missing = json_object_get(result, "waiting_for");

    if (checkpoint_load(transfer, request->target, name, &commit.checkpoint, err) < 0)
        return err->code;
    /* The save that is being pruned need not wait: a refused pruning would hold it up at every run. */
    bool is_same_save = checkpoint_covers(&commit.checkpoint, own) &&
                        own->written_ms <= commit.checkpoint.manifest.written_ms;
    if ((!is_same_save &&
         checkpoint_await_pruning(transfer, request->target, name, &commit.checkpoint, err) < 0) ||
        checkpoint_load_ranks(transfer->client, &commit.checkpoint, err) < 0)
        return err->code;
    if (was_pruned_meanwhile(&commit))
        return error_set(err, ERR_CONFLICT,
                         "another run pruned the earlier '%s' during the upload; archive it again", name);
    find_missing_ranks(&commit, missing);
    if (json_array_size(missing) > 0) {
        bool is_safe = checkpoint_covers(&commit.checkpoint, own);

        result_set_text(result, "state", is_safe ? "confirmed" : "incomplete");
        if (is_safe)
            json_array_clear(missing);
    } else if (commit_ranks(&commit, may_shrink, result, err) < 0) {
        return err->code;
    }
    bool had_manifest = commit.checkpoint.manifest.exists, has_leftovers = commit.whole.superseded.count > 0;
    checkpoint_release(&commit.checkpoint);
    if (json_array_size(missing) == 0 && (had_manifest || has_leftovers))
        checkpoint_settle(transfer, request->target, name);
    return 0;
}
