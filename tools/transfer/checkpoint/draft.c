/* A rank that finds its own earlier manifest with other files starts a new generation, which the others join.
 * So ranks are never mixed across two saves that both left a trace, even without --attempt. */
#include "tools/transfer/checkpoint/draft.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "tarn/base/clock.h"
#include "tools/transfer/checkpoint/commit.h"
#include "tools/transfer/checkpoint/revision.h"
#include "tools/transfer/copy/parallel.h"
#include "tools/transfer/copy/verify.h"

#define KEY_BYTES_MAX 1024
#define MANIFEST_HEAD_BYTES (64 * KIB)

void draft_release(struct draft *draft)
{
    checkpoint_release(&draft->before);
    arena_release(&draft->arena);
}

/* The same while the file is, so that an upload resumes; and never the same for other bytes. */
static const char *name_incoming(struct draft *draft, const struct tree_file *file)
{
    const struct file_state *state = &file->state;
    uint64_t facts[] = {draft->request->rank, state->size, state->inode, (uint64_t)state->modified_ns,
                        (uint64_t)state->changed_ns};
    uint64_t hash = hash_bytes(0, slice_from(file->path));

    return arena_printf(&draft->arena, INCOMING_PATH_START "%016" PRIx64,
                        hash_bytes(hash, slice_of(facts, sizeof facts)));
}

static void describe_save(struct draft *draft)
{
    const struct save *save = draft->save;
    const struct layout *layout = &save->layout;
    struct manifest *own = &draft->own;
    int64_t now_ms = clock_wall_ms();
    bool is_vouched_for = draft->request->replaces || draft->request->marker;

    *own = (struct manifest){
        .world = draft->request->world,
        /* A clock that is ahead must not make it the latest for good. */
        .saved_ms = MIN(save->written_ms, now_ms),
        .begun_ms = MIN(save->begun_ms, now_ms),
        .written_ms = MAX(save->written_ms, 0),
        .empty_folders = {save->tree.empty_folders.items, save->tree.empty_folders.count, 0},
        .is_file = save->is_file,
        /* One rank's share may lack the marker. */
        .looks_unfinished =
            !is_vouched_for && layout->state == LAYOUT_UNFINISHED && draft->request->world == 1,
        .has_torn_file = !is_vouched_for && layout->has_torn_file,
        .trainer = layout->state >= LAYOUT_UNMARKED ? layout->trainer : NULL,
        .marker = layout->marker,
        .pointer = layout->pointer,
        .pointer_text = layout->pointer ? layout->pointer_text : NULL,
        .rank = draft->request->rank,
        .attempt = draft->request->attempt,
        .fingerprint = arena_printf(&draft->arena, "%016" PRIx64, save->fingerprint),
    };
    for (size_t i = 0; i < save->tree.files.count; i++) {
        const struct tree_file *file = &save->tree.files.items[i];

        *ARENA_PUSH(&draft->arena, &own->files) = (struct manifest_file){
            .path = file->path,
            .size = file->state.size,
            .incoming = draft->before.manifest.exists ? name_incoming(draft, file) : NULL,
            .is_executable = file->state.mode & S_IXUSR,
            .is_late = save_is_late(save, file),
        };
    }
}

static void choose_generation(struct draft *draft)
{
    const struct archive_request *request = draft->request;
    const struct checkpoint *before = &draft->before;
    struct manifest *own = &draft->own;

    for (size_t i = 0; i < before->ranks.count; i++)
        if (before->ranks.items[i].rank == own->rank)
            draft->earlier = &before->ranks.items[i];
    const struct manifest *earlier = draft->earlier;
    bool follows_earlier = earlier && ranks_share_attempt(earlier, own);
    own->generation = 1;
    for (size_t i = 0; i < before->ranks.count; i++) {
        const struct manifest *other = &before->ranks.items[i];

        if (other == earlier || !ranks_share_save(request, other, own))
            continue;
        own->generation = MAX(own->generation, other->generation);
        /* That rank has left our earlier manifest out, and waits for this one. */
        follows_earlier = follows_earlier && ranks_share_save(request, other, earlier);
    }
    if (follows_earlier)
        own->generation =
            MAX(own->generation, earlier->generation + (strcmp(earlier->fingerprint, own->fingerprint) != 0));
}

static int check_keys(const struct draft *draft, struct error *err)
{
    size_t prefix_size = strlen(draft->before.at.prefix);

    for (size_t i = 0; i < draft->own.files.count; i++) {
        const char *path = draft->own.files.items[i].path;

        if (prefix_size + MAX(strlen(path), strlen(INCOMING_PATH_START) + 16) > KEY_BYTES_MAX)
            return error_set(err, ERR_INVALID, "a key would be longer than 1024 bytes: '%s'", path);
    }
    return 0;
}

struct tally {
    struct map paths;
    uint64_t bytes;
};

static void tally_release(struct tally *tally)
{
    map_release(&tally->paths);
}

static void tally_add(struct tally *tally, const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->files.count; i++)
        if (!map_put(&tally->paths, slice_from(manifest->files.items[i].path), tally))
            tally->bytes += manifest_entry_bytes(&manifest->files.items[i]);
    for (size_t i = 0; i < manifest->empty_folders.count; i++)
        tally->bytes +=
            manifest_entry_bytes(&(struct manifest_file){.path = manifest->empty_folders.items[i]});
}

/* The manifest will name the files of all ranks, of which some are known by now, and the superseded ones. */
static int check_size(const struct draft *draft, struct error *err)
{
    SCOPED(tally) tally = {.bytes = MANIFEST_HEAD_BYTES};
    const struct checkpoint *before = &draft->before;

    tally_add(&tally, &draft->own);
    for (size_t i = 0; i < before->ranks.count; i++)
        if (&before->ranks.items[i] != draft->earlier &&
            before->ranks.items[i].generation == draft->own.generation &&
            ranks_share_save(draft->request, &before->ranks.items[i], &draft->own))
            tally_add(&tally, &before->ranks.items[i]);
    size_t count = tally.paths.count;
    if (transfer_admit_file(draft->transfer, count - 1, err) < 0)
        return err->code;
    tally_add(&tally, &before->manifest);
    if (tally.bytes > DOCUMENT_BYTES_MAX)
        return error_set(
            err, ERR_TOO_LARGE,
            "too many files: the manifest of these %zu would exceed 256 MiB; 'tarn pack' makes fewer of them",
            count);
    return 0;
}

/* Returns 1 if the object has these bytes, whose CRC is given. */
static int has_bytes(const struct draft *draft, const struct remote_object *object,
                     const struct checksum *crc, const struct client_source *source, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct client *client = draft->transfer->client;
    struct client_object name = remote_name(&arena, draft->before.at, remote_path(object));
    struct expected_sum expected;
    int verdict = expected_sum_fetch(client, name, object->etag, &expected, err);

    if (verdict == 0) {
        if (expected.part_count == 0 && expected.checksum.algorithm == crc->algorithm)
            return checksum_equal(&expected.checksum, crc);
        verdict = verify_source(client, name, object->etag, &expected, source, err);
    }
    if (verdict == ERR_PRECONDITION || verdict == ERR_NOT_FOUND)
        return 0;
    return verdict < 0 ? verdict : verdict == VERDICT_SAME;
}

static int compare_with_remote(void *context, size_t index, struct error *err)
{
    struct draft *draft = context;
    const struct checkpoint *before = &draft->before;
    struct manifest_file *entry = &draft->own.files.items[index];
    const struct manifest_file *known = manifest_find(&before->manifest, entry->path);
    const struct remote_object *object =
        remote_find(&before->listing, entry->incoming ? entry->incoming : entry->path);
    SCOPED(open_file) file = {0};
    struct client_source source = open_file_source(&file, 0, entry->size);

    if (!(known && known->size == entry->size) && !(object && object->size == entry->size))
        return 0;
    if (tree_open_file(&draft->save->folder, &draft->save->tree.files.items[index], &file, err) < 0 ||
        source_checksum(&source, CHECKSUM_CRC64NVME, &entry->crc, err) < 0)
        return err->code;
    struct placement placement = checkpoint_placement_of(before, entry);
    /* Bytes that the manifest names already can go straight to their key, to mend it. */
    if (known && manifest_same_bytes(known, entry)) {
        object = placement.object;
        entry->incoming = object && is_incoming(object) ? remote_path(object) : NULL;
    }
    if (!object || object->size != entry->size)
        return 0;
    int same = placement.object && !placement.is_unverified
                   ? 1
                   : has_bytes(draft, object, &entry->crc, &source, err);
    if (same > 0)
        entry->etag = object->etag;
    return same;
}

int draft_make(struct draft *draft, struct error *err)
{
    struct transfer *transfer = draft->transfer;

    if (draft->save->tree.files.count == 0)
        return error_set(err, ERR_INVALID, "'%s' holds no files", draft->save->name);
    if (checkpoint_load(transfer, draft->request->target, draft->save->name, &draft->before, err) < 0 ||
        checkpoint_load_ranks(transfer->client, &draft->before, err) < 0)
        return err->code;
    describe_save(draft);
    choose_generation(draft);
    if (check_keys(draft, err) < 0 || check_size(draft, err) < 0)
        return err->code;
    if (draft->before.listing.objects.count == 0)
        return 0;
    return parallel_each(transfer, draft->own.files.count, compare_with_remote, draft, err);
}
