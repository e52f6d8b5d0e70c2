/* archive.c - one rank's part in archiving one checkpoint.
 *
 * 1. Compare each file with the object that may already stand for it.
 * 2. If any object is to change: write this rank's manifest as unfinished, and withdraw the checkpoint's.
 * 3. Upload, check that the folder is as it was, and write this rank's manifest as finished.
 * 4. Commit, if all ranks of the same attempt and generation have finished; then prune.
 *
 * A rank that finds its own earlier manifest with other files starts a new generation, which the others join.
 * So ranks are never mixed across two saves that both left a trace, even without --attempt. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "server/transfer/commit.h"
#include "server/transfer/jobs.h"
#include "server/transfer/lock.h"
#include "server/transfer/presence.h"
#include "server/transfer/proof.h"
#include "server/transfer/prune.h"
#include "server/transfer/tree.h"
#include "server/transfer/upload.h"
#include "tarn/base/hash.h"

#define PART_BYTES (16 * MIB)
#define KEY_BYTES_MAX 1024

struct archive {
    struct transfer *transfer;
    const struct archive_request *request;
    json_t *result;
    struct arena arena;
    const char *name;
    struct descriptor folder;
    struct tree tree;
    struct checkpoint before;
    const struct manifest *earlier; /* this rank's, or NULL */
    struct manifest own;            /* its files match the tree's, and have a CRC once the lake has them */
    struct upload_plan plan;
};

static void archive_release(struct archive *archive)
{
    checkpoint_release(&archive->before);
    tree_release(&archive->tree);
    descriptor_release(&archive->folder);
    arena_release(&archive->arena);
}

static int find_name(struct archive *archive, struct error *err)
{
    struct slice path = slice_from(archive->request->folder);
    char resolved[PATH_MAX];

    while (slice_ends_with(path, SLICE("/")))
        path.size--;
    archive->name = path_leaf(arena_string(&archive->arena, path));
    if (strcmp(archive->name, ".") == 0 || strcmp(archive->name, "..") == 0) {
        if (!realpath(archive->request->folder, resolved))
            return local_failure(err, "resolve", archive->request->folder);
        archive->name = arena_string(&archive->arena, slice_from(path_leaf(resolved)));
    }
    return checkpoint_check_name(archive->name, err);
}

static int read_folder(struct archive *archive, struct error *err)
{
    const char *path = archive->request->folder;
    struct file_state restoring;

    if (folder_open(archive->transfer, path, FOLDER_READ, &archive->folder, err) < 0 ||
        find_name(archive, err) < 0)
        return err->code;
    /* Two runs would only get in each other's way. Some file systems cannot lock a folder; the commit's own
     * checks remain. */
    if (!archive->transfer->options.dry_run &&
        lock_wait(archive->transfer, archive->folder.fd, LOCK_EX, path, err) == ERR_CANCELLED)
        return err->code;
    if (file_state_at(archive->folder.fd, RESTORING_FOLDER, false, &restoring, err) == 0 &&
        restoring.kind != FILE_ABSENT)
        return error_set(err, ERR_CONFLICT, "'%s' is only partly restored; run 'tarn restore' again", path);
    if (tree_read(archive->transfer, &archive->folder, &archive->tree, err) < 0)
        return err->code;
    if (archive->tree.files.count == 0)
        return error_set(err, ERR_INVALID, "'%s' holds no files", path);
    size_t prefix_size = strlen(archive->request->target.prefix) + strlen(archive->name) + 1;
    for (size_t i = 0; i < archive->tree.files.count; i++)
        if (prefix_size + strlen(archive->tree.files.items[i].path) > KEY_BYTES_MAX)
            return error_set(err, ERR_INVALID, "a key would be longer than 1024 bytes: '%s'",
                             archive->tree.files.items[i].path);
    return 0;
}

static void draft_manifest(struct archive *archive)
{
    const struct archive_request *request = archive->request;
    struct manifest *own = &archive->own;

    *own = (struct manifest){
        .world = request->world,
        .saved_ms = archive->tree.newest_ms,
        .rank = request->rank,
        .generation = 1,
        .attempt = request->attempt,
        .fingerprint = arena_printf(&archive->arena, "%016" PRIx64, tree_fingerprint(&archive->tree)),
    };
    for (size_t i = 0; i < archive->tree.files.count; i++) {
        const struct tree_file *file = &archive->tree.files.items[i];

        *ARENA_PUSH(&archive->arena, &own->files) =
            (struct manifest_file){.path = file->path, .size = file->state.size};
    }
    for (size_t i = 0; i < archive->before.ranks.count; i++) {
        const struct manifest *other = &archive->before.ranks.items[i];
        bool is_own = other->rank == own->rank;

        if (is_own)
            archive->earlier = other;
        if (ranks_share_attempt(other, own))
            own->generation =
                MAX(own->generation,
                    other->generation + (is_own && strcmp(other->fingerprint, own->fingerprint) != 0));
    }
}

/* Returns 1 if the object has these bytes, whose CRC is given. */
static int is_in_lake(const struct archive *archive, const struct lake_object *object,
                      const struct checksum *crc, const struct client_source *source, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct client *client = archive->transfer->client;
    const char *path = (const char *)object->path.data;
    const struct manifest_file *known = manifest_find(&archive->before.manifest, path);
    struct client_object name = lake_name(&arena, archive->before.at, path);
    struct client_info info;

    if (known && strcmp(known->etag, object->etag) == 0)
        return checksum_equal(&known->crc, crc);
    int verdict = proof_head(client, name, object->etag, &info, err);
    if (verdict == 0) {
        struct proof proof = proof_from(&info);

        if (proof.part_count == 0 && proof.expected.algorithm == crc->algorithm)
            return checksum_equal(&proof.expected, crc);
        verdict = proof_check(client, name, object->etag, &proof, source, err);
    }
    if (verdict == ERR_PRECONDITION || verdict == ERR_NOT_FOUND)
        return 0;
    return verdict < 0 ? verdict : verdict == VERDICT_SAME;
}

static int compare_with_lake(void *context, size_t index, struct error *err)
{
    struct archive *archive = context;
    struct manifest_file *entry = &archive->own.files.items[index];
    const struct lake_object *object = lake_find(&archive->before.listing, entry->path);
    SCOPED(open_file) file = {0};
    struct client_source source = open_file_source(&file, 0, entry->size);
    struct digest digest;

    if (!object || object->size != entry->size)
        return 0;
    digest_init(&digest, CHECKSUM_CRC64NVME);
    if (tree_open_file(&archive->folder, &archive->tree.files.items[index], &file, err) < 0 ||
        client_source_digest(&source, &digest, err) < 0)
        return err->code;
    struct checksum crc = digest_result(&digest);
    int same = is_in_lake(archive, object, &crc, &source, err);
    if (same > 0) {
        entry->crc = crc;
        entry->etag = object->etag;
    }
    return same;
}

static int open_part(void *context, const struct parcel *parcel, uint64_t offset, uint64_t size,
                     struct open_file *file, struct buffer *buffer, struct client_source *out,
                     struct error *err)
{
    const struct archive *archive = context;

    (void)buffer;
    *out = open_file_source(file, offset, size);
    return tree_open_file(&archive->folder, parcel->owner, file, err);
}

static int check_parcel(void *context, const struct parcel *parcel, struct error *err)
{
    return tree_check_file(&((struct archive *)context)->folder, parcel->owner, err);
}

static void plan_uploads(struct archive *archive)
{
    archive->plan = (struct upload_plan){
        .target = archive->before.at,
        .verb = "archiving",
        .part_bytes = PART_BYTES,
        .context = archive,
        .open = open_part,
        .check = check_parcel,
    };
    for (size_t i = 0; i < archive->tree.files.count; i++) {
        const struct tree_file *file = &archive->tree.files.items[i];

        if (!archive->own.files.items[i].etag)
            *ARENA_PUSH(&archive->arena, &archive->plan.parcels) =
                (struct parcel){.path = file->path, .size = file->state.size, .owner = file};
    }
}

/* Whether the confirmed checkpoint has each of this rank's files as it is, as after a restore. */
static bool is_covered(const struct archive *archive)
{
    for (size_t i = 0; i < archive->own.files.count; i++)
        if (!manifest_find(&archive->before.manifest, archive->own.files.items[i].path))
            return false;
    return archive->before.confirmed && archive->plan.parcels.count == 0;
}

/* Whether the confirmed checkpoint already has just these files of this rank. */
static bool is_archived(const struct archive *archive)
{
    const struct manifest *whole = &archive->before.manifest, *own = &archive->own;
    const struct manifest *share = own->world == 1 ? whole : archive->earlier;

    if (!is_covered(archive) || whole->world != own->world || !share ||
        share->files.count != own->files.count)
        return false;
    for (size_t i = 0; i < own->files.count; i++)
        if (!manifest_find(share, own->files.items[i].path))
            return false;
    return true;
}

/* A run that lacks --rank by mistake must not cut a checkpoint down to the files of one node. */
static bool is_share_of_ranks(const struct archive *archive)
{
    return archive->own.world == 1 && archive->before.manifest.world > 1 && is_covered(archive);
}

/* Remembers the paths of a manifest that is about to be replaced, so that the commit can clear them away. */
static void inherit(struct archive *archive, const struct manifest *from, struct map *seen)
{
    for (size_t i = 0; from && i < from->files.count + from->obsolete.count; i++) {
        const char *path =
            i < from->files.count ? from->files.items[i].path : from->obsolete.items[i - from->files.count];

        if (!manifest_find(&archive->own, path) && lake_find(&archive->before.listing, path) &&
            !map_put(seen, slice_from(path), seen))
            *ARENA_PUSH(&archive->arena, &archive->own.obsolete) = path;
    }
}

static int write_own(struct archive *archive, struct error *err)
{
    return manifest_write(archive->transfer->client, archive->before.at,
                          manifest_rank_path(&archive->arena, archive->own.rank), &archive->own, err);
}

static int withdraw(struct archive *archive, struct error *err)
{
    SCOPED(map) seen = {0};
    struct client *client = archive->transfer->client;
    struct checkpoint *before = &archive->before;
    struct manifest pruning = {0};
    bool was_pruned = lake_find(&before->listing, PRUNING_PATH);

    if (was_pruned && manifest_read(client, before->at, PRUNING_PATH, &archive->arena, &pruning, err) < 0 &&
        err->code != ERR_CORRUPT)
        return err->code;
    inherit(archive, archive->earlier, &seen);
    inherit(archive, &before->manifest, &seen);
    inherit(archive, &pruning, &seen);
    if (write_own(archive, err) < 0 || (was_pruned && lake_delete(client, before->at, PRUNING_PATH, err) < 0))
        return err->code;
    if (before->confirmed)
        transfer_note(archive->transfer,
                      "'%s' is in the lake with other content; it is incomplete until this replaces it",
                      archive->name);
    return lake_find(&before->listing, MANIFEST_PATH) ? lake_delete(client, before->at, MANIFEST_PATH, err)
                                                      : 0;
}

static int send_files(struct archive *archive, struct error *err)
{
    if (withdraw(archive, err) < 0 || upload_all(archive->transfer, &archive->plan, err) < 0)
        return err->code;
    for (size_t i = 0; i < archive->plan.parcels.count; i++) {
        const struct parcel *parcel = &archive->plan.parcels.items[i];
        struct manifest_file *entry =
            &archive->own.files.items[(const struct tree_file *)parcel->owner - archive->tree.files.items];

        entry->crc = parcel->stored.crc;
        entry->etag = parcel->stored.etag.text;
    }
    return 0;
}

static int finish(struct archive *archive, struct error *err)
{
    archive->own.finished = true;
    if (tree_check(archive->transfer, &archive->folder, &archive->tree, err) < 0 ||
        write_own(archive, err) < 0)
        return err->code;
    return commit_checkpoint(archive->transfer, archive->request, archive->name, &archive->own,
                             archive->result, err);
}

static int ship(struct archive *archive, struct error *err)
{
    struct lake_presence presence;

    /* No object changes, so the manifest stays until a commit replaces it: the other ranks may never come. */
    if (is_covered(archive)) {
        SCOPED(map) seen = {0};

        inherit(archive, archive->earlier, &seen);
        if (!is_archived(archive))
            inherit(archive, &archive->before.manifest, &seen);
        return finish(archive, err);
    }
    int code =
        presence_start(&presence, archive->transfer->client, archive->before.at, archive->own.rank, err);
    if (code == 0 && (code = send_files(archive, err)) == 0)
        code = finish(archive, err);
    presence_stop(&presence, code);
    return code;
}

static void rehearse(struct archive *archive)
{
    for (size_t i = 0; i < archive->plan.parcels.count; i++)
        result_add_step(archive->transfer, archive->result, "upload", archive->plan.parcels.items[i].path);
    result_set_text(archive->result, "state",
                    is_covered(archive)                     ? "confirmed"
                    : archive->before.listing.objects.count ? "incomplete"
                                                            : "local");
    json_object_set_new(archive->result, "committed", json_boolean(!is_archived(archive)));
}

static void describe(const struct archive *archive)
{
    json_t *result = archive->result;

    result_set_text(result, "name", archive->name);
    result_set_count(result, "files", archive->tree.files.count);
    result_set_count(result, "bytes", archive->tree.bytes);
    result_set_count(result, "uploaded", archive->plan.parcels.count);
    result_set_count(result, "unchanged", archive->tree.files.count - archive->plan.parcels.count);
    json_object_set_new(result, "committed", json_false());
    json_object_set_new(result, "waiting_for", json_array());
    json_object_set_new(result, "pruned", json_array());
}

int transfer_archive(struct transfer *transfer, const struct archive_request *request, json_t *result,
                     struct error *err)
{
    SCOPED(archive) archive = {.transfer = transfer, .request = request, .result = result};

    if (read_folder(&archive, err) < 0 ||
        checkpoint_load(transfer, request->target, archive.name, &archive.before, err) < 0 ||
        checkpoint_load_ranks(transfer->client, &archive.before, err) < 0)
        return err->code;
    draft_manifest(&archive);
    if (archive.before.listing.objects.count > 0 &&
        jobs_each(transfer, archive.tree.files.count, compare_with_lake, &archive, err) < 0)
        return err->code;
    plan_uploads(&archive);
    describe(&archive);
    if (is_share_of_ranks(&archive))
        result_set_text(result, "state", "confirmed");
    else if (transfer->options.dry_run)
        rehearse(&archive);
    else if (ship(&archive, err) < 0)
        return err->code;
    if (request->keep > 0 && json_array_size(json_object_get(result, "waiting_for")) == 0 &&
        checkpoints_prune(transfer, request->target, archive.name, request->keep, result, err) < 0)
        return err->code;
    transfer_add_totals(transfer, result);
    return 0;
}
