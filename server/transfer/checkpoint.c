#include "server/transfer/checkpoint.h"

#include <string.h>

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

int checkpoint_load_ranks(struct client *client, struct checkpoint *checkpoint, struct error *err)
{
    for (size_t i = 0; i < checkpoint->listing.objects.count; i++) {
        struct slice path = checkpoint->listing.objects.items[i].path;
        struct manifest rank;

        if (!manifest_is_rank_path(path))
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
