#include "tools/transfer/checkpoint/settle.h"

#include <string.h>

#include "tools/transfer/checkpoint/checkpoint.h"
#include "tools/transfer/copy/upload.h"

struct settling {
    struct transfer *transfer;
    struct checkpoint checkpoint;
    struct upload_plan plan;
};

static void settling_release(struct settling *settling)
{
    checkpoint_release(&settling->checkpoint);
}

/* The ranks are read after the listing, and each names its incoming objects before it sends them. */
static void find_wanted(const struct checkpoint *checkpoint, struct map *wanted)
{
    for (size_t i = 0; i < checkpoint->manifest.files.count; i++)
        if (is_incoming(checkpoint->placements[i].object))
            map_put(wanted, checkpoint->placements[i].object->path, wanted);
    for (size_t i = 0; i < checkpoint->ranks.count; i++)
        for (size_t j = 0; j < checkpoint->ranks.items[i].files.count; j++) {
            const struct manifest_file *file = &checkpoint->ranks.items[i].files.items[j];

            if (file->incoming && !checkpoint_placement_of(checkpoint, file).object)
                map_put(wanted, slice_from(file->incoming), wanted);
        }
}

static int check_not_committed_again(struct client *client, const struct checkpoint *checkpoint,
                                     struct error *err)
{
    SCOPED(arena) arena = {0};
    struct manifest now;

    if (manifest_read(client, checkpoint->at, MANIFEST_PATH, &arena, &now, err) < 0)
        return err->code;
    if (now.committed_ms != checkpoint->manifest.committed_ms)
        return error_set(err, ERR_PRECONDITION, "it has been committed again");
    return 0;
}

/* Deletes the objects of earlier content, and the incoming ones that nothing needs. */
static int clear(struct client *client, struct checkpoint *checkpoint, struct error *err)
{
    SCOPED(delete_batch) batch = {.at = checkpoint->at};
    SCOPED(map) wanted = {0};
    const struct manifest *manifest = &checkpoint->manifest;

    if (checkpoint_load_ranks(client, checkpoint, err) < 0)
        return err->code;
    find_wanted(checkpoint, &wanted);
    for (size_t i = 0; i < checkpoint->listing.objects.count; i++) {
        const struct remote_object *object = &checkpoint->listing.objects.items[i];

        if (is_incoming(object) && !map_get(&wanted, object->path))
            delete_batch_add(&batch, remote_path(object));
    }
    for (size_t i = 0; i < manifest->superseded.count; i++) {
        const struct manifest_file *file = &manifest->superseded.items[i];

        if (checkpoint_has_object(checkpoint, file) && !manifest_find(manifest, file->path))
            delete_batch_add(&batch, file->path);
    }
    if (batch.keys.count == 0)
        return 0;
    if (check_not_committed_again(client, checkpoint, err) < 0)
        return err->code;
    return delete_batch_send(client, &batch, err);
}

static int add_bytes(void *context, uint64_t offset, struct slice bytes, struct error *err)
{
    (void)offset;
    (void)err;
    buffer_add(context, bytes);
    return 0;
}

static int read_back(void *context, const struct upload_item *item, uint64_t offset, uint64_t size,
                     struct open_file *file, struct buffer *buffer, struct client_source *out,
                     struct error *err)
{
    SCOPED(arena) arena = {0};
    const struct settling *settling = context;
    const struct remote_object *object = item->owner;
    struct client_get get = {remote_name(&arena, settling->checkpoint.at, remote_path(object)),
                             offset,
                             size,
                             object->etag,
                             {add_bytes, buffer}};

    (void)file;
    if (client_get(settling->transfer->client, &get, NULL, err) < 0)
        return err->code;
    *out = (struct client_source){.size = buffer->size, .memory = buffer_string(buffer)};
    return 0;
}

/* Where the store cannot copy, the bytes go down and up again. */
static int copy_incoming(struct settling *settling, struct error *err)
{
    struct upload_plan *plan = &settling->plan;
    int code = upload_all(settling->transfer, plan, err);

    if (code == ERR_UNSUPPORTED || code == ERR_INVALID || code == ERR_CORRUPT) {
        for (size_t i = 0; i < plan->uploads.count; i++)
            plan->uploads.items[i].original = NULL;
        code = upload_all(settling->transfer, plan, err);
    }
    return code;
}

/* A copy has the ETag of its original, unless the store encrypts or has other ways. Then the manifest must
 * name the new one, without undoing a commit that came since. */
static int record_etags(struct settling *settling, struct error *err)
{
    struct checkpoint *checkpoint = &settling->checkpoint;
    struct manifest *manifest = &checkpoint->manifest;
    const struct remote_object *listed = remote_find(&checkpoint->listing, MANIFEST_PATH);
    bool differs = false;

    for (size_t i = 0; i < settling->plan.uploads.count; i++) {
        const struct upload_item *item = &settling->plan.uploads.items[i];
        struct manifest_file *file =
            &manifest->files.items[manifest_find(manifest, item->path) - manifest->files.items];

        if (item->stored.crc.algorithm != CHECKSUM_NONE && !checksum_equal(&item->stored.crc, &file->crc))
            return error_set(err, ERR_CORRUPT, "the copy of '%s' has other bytes", file->path);
        differs |= strcmp(file->etag, item->stored.etag.text) != 0;
        file->etag = item->stored.etag.text;
    }
    if (!differs || !listed)
        return 0;
    json_auto_t *document = manifest_to_json(manifest, false);

    /* Not every store honours the condition, and the listing may be of a later manifest. */
    if (check_not_committed_again(settling->transfer->client, checkpoint, err) < 0)
        return err->code;
    return document_replace(settling->transfer->client, checkpoint->at, MANIFEST_PATH, listed->etag, document,
                            err);
}

/* Returns 1 if it made copies, whose originals the next round deletes. */
static int settle_round(struct transfer *transfer, struct location remote, const char *name, bool may_copy,
                        struct error *err)
{
    SCOPED(settling) settling = {.transfer = transfer};
    struct checkpoint *checkpoint = &settling.checkpoint;
    struct error refusal = {0};

    if (checkpoint_load(transfer, remote, name, checkpoint, err) < 0)
        return err->code;
    if (!checkpoint->confirmed)
        return 0;
    /* A key that may not delete still puts the files in their places. */
    if (clear(transfer->client, checkpoint, &refusal) < 0 && refusal.code != ERR_DENIED)
        return (*err = refusal).code;
    settling.plan = (struct upload_plan){.target = checkpoint->at,
                                         .verb = "moving into place",
                                         .part_bytes = CHECKPOINT_PART_BYTES,
                                         .context = &settling,
                                         .open = read_back};
    for (size_t i = 0; i < checkpoint->manifest.files.count && may_copy; i++) {
        const struct remote_object *object = checkpoint->placements[i].object;

        if (is_incoming(object))
            *ARENA_PUSH(&checkpoint->arena, &settling.plan.uploads) =
                (struct upload_item){.path = checkpoint->manifest.files.items[i].path,
                                     .size = object->size,
                                     .owner = object,
                                     .original = object};
    }
    if (settling.plan.uploads.count > 0)
        return copy_incoming(&settling, err) < 0 || record_etags(&settling, err) < 0 ? err->code : 1;
    return refusal.code < 0 ? (*err = refusal).code : 0;
}

void checkpoint_settle(struct transfer *transfer, struct location remote, const char *name)
{
    struct error err;
    int code = settle_round(transfer, remote, name, true, &err);

    if (code > 0)
        code = settle_round(transfer, remote, name, false, &err);
    /* The first two mean that another run is ahead of us. */
    if (code < 0 && code != ERR_NOT_FOUND && code != ERR_PRECONDITION && code != ERR_CANCELLED)
        transfer_note(transfer, "'%s' is confirmed, but a later run must finish tidying its keys: %s", name,
                      err.message);
}
