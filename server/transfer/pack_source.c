/* pack_source.c - finds and reads what `pack` packs: the files of a folder, or the objects under a prefix. */
#include <string.h>

#include "server/transfer/manifest.h"
#include "server/transfer/pack.h"
#include "server/transfer/proof.h"

static int find_files(struct pack *pack, struct error *err)
{
    if (folder_open(pack->transfer, pack->request->source, FOLDER_READ, &pack->folder, err) < 0 ||
        tree_read(pack->transfer, &pack->folder, &pack->tree, err) < 0)
        return err->code;
    for (size_t i = 0; i < pack->tree.files.count; i++) {
        const struct tree_file *file = &pack->tree.files.items[i];

        *ARENA_PUSH(&pack->arena, &pack->layout.members) =
            (struct member){.path = file->path,
                            .size = file->state.size,
                            .version = (uint64_t)file->state.changed_ns,
                            .owner = file};
    }
    return 0;
}

static int find_objects(struct pack *pack, struct error *err)
{
    struct location target = pack->request->target, *source = &pack->source;

    if (location_parse(pack->request->source, &pack->arena, source, err) < 0)
        return err->code;
    bool holds_target = strcmp(source->bucket, target.bucket) == 0 &&
                        slice_starts_with(slice_from(target.prefix), slice_from(source->prefix));
    struct slice inner = slice_skip(slice_from(target.prefix), strlen(source->prefix));
    if (holds_target && inner.size == 0)
        return error_set(err, ERR_INVALID, "the shards need a prefix other than that of their source");
    if (lake_list(pack->transfer, *source, &pack->objects, err) < 0)
        return err->code;
    for (size_t i = 0; i < pack->objects.objects.count; i++) {
        const struct lake_object *object = &pack->objects.objects.items[i];
        const char *flaw = path_flaw(object->path), *path = (const char *)object->path.data;

        if (manifest_is_path(object->path) || (holds_target && slice_starts_with(object->path, inner)))
            continue;
        if (flaw)
            return error_set(err, ERR_INVALID, "the key '%s%s' cannot be a file in a shard: %s",
                             source->prefix, path, flaw);
        *ARENA_PUSH(&pack->arena, &pack->layout.members) =
            (struct member){.path = path,
                            .size = object->size,
                            .version = hash_bytes(0, slice_from(object->etag)),
                            .owner = object};
    }
    return 0;
}

int pack_find_members(struct pack *pack, struct error *err)
{
    return location_is_url(pack->request->source) ? find_objects(pack, err) : find_files(pack, err);
}

static int read_file(void *context, const struct member *member, uint64_t offset, void *out, size_t size,
                     struct error *err)
{
    const struct pack *pack = context;
    SCOPED(open_file) file = {0};
    struct client_source source = open_file_source(&file, 0, member->size);

    if (tree_open_file(&pack->folder, member->owner, &file, err) < 0 ||
        source.read(source.context, offset, out, size, err) < 0)
        return err->code;
    return tree_check_file(&pack->folder, member->owner, err);
}

struct window {
    uint64_t offset, size, filled;
    uint8_t *bytes;
};

static int fill_window(void *context, uint64_t offset, struct slice bytes, struct error *err)
{
    struct window *window = context;

    if (offset + bytes.size > window->offset + window->size)
        return error_set(err, ERR_PRECONDITION, "the object is longer than it was listed");
    memcpy(window->bytes + (offset - window->offset), bytes.data, bytes.size);
    window->filled += bytes.size;
    return 0;
}

static int fetch_window(const struct pack *pack, const struct lake_object *object, struct window *window,
                        struct error *err)
{
    SCOPED(arena) arena = {0};
    struct client *client = pack->transfer->client;
    bool is_whole = window->size == object->size;
    struct client_get get = {lake_name(&arena, pack->source, (const char *)object->path.data),
                             window->offset,
                             is_whole ? 0 : window->size,
                             object->etag,
                             {fill_window, window}};
    struct client_info info;

    if (client_get(client, &get, &info, err) < 0)
        return err->code;
    if (window->filled != window->size)
        return error_set(err, ERR_PRECONDITION, "the object is shorter than it was listed");
    if (!is_whole)
        return 0;
    struct proof proof = proof_from(&info);
    int verdict = proof_check(client, get.object, object->etag, &proof,
                              &(struct client_source){.size = window->size, .memory = window->bytes}, err);
    return verdict == VERDICT_DIFFERENT
               ? error_set(err, ERR_CORRUPT, "the bytes that came do not match its checksum")
               : MIN(verdict, 0);
}

/* An object that two parts share is fetched whole for each, so that it can be verified, unless it is large.
 */
static int read_object(void *context, const struct member *member, uint64_t offset, void *out, size_t size,
                       struct error *err)
{
    SCOPED(buffer) whole = {0};
    struct window window = {.offset = offset, .size = size, .bytes = out};

    if (size < member->size && member->size <= PACK_PART_BYTES)
        window = (struct window){.size = member->size, .bytes = buffer_extend(&whole, member->size)};
    if (fetch_window(context, member->owner, &window, err) < 0)
        return error_wrap(err, "cannot read '%s'", member->path);
    if (whole.size > 0)
        memcpy(out, whole.data + offset, size);
    return 0;
}

int pack_render(struct pack *pack, const struct shard *shard, uint64_t offset, uint8_t *out, size_t size,
                struct error *err)
{
    return shard_render(shard, offset, out, size, pack->folder.is_open ? read_file : read_object, pack, err);
}
