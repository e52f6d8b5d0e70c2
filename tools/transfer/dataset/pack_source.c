/* pack_source.c - finds and reads what `pack` packs: the files of a folder, or the objects under a prefix. */
#include <stdlib.h>
#include <string.h>

#include "tools/transfer/checkpoint/manifest.h"
#include "tools/transfer/copy/verify.h"
#include "tools/transfer/dataset/pack.h"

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
    if (remote_list(pack->transfer, *source, &pack->objects, err) < 0)
        return err->code;
    for (size_t i = 0; i < pack->objects.objects.count; i++) {
        const struct remote_object *object = &pack->objects.objects.items[i];
        const char *flaw = path_flaw(object->path), *path = remote_path(object);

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

static int take_verdict(struct pack *pack, int verdict, struct error *err)
{
    if (verdict == VERDICT_UNKNOWN)
        pack->has_unverified = true;
    return verdict == VERDICT_DIFFERENT
               ? error_set(err, ERR_CORRUPT, "the bytes that came do not match its checksum")
               : MIN(verdict, 0);
}

/* Verifies the window if it is the whole object. */
static int fetch_window(struct pack *pack, const struct remote_object *object, struct window *window,
                        struct error *err)
{
    SCOPED(arena) arena = {0};
    struct client *client = pack->transfer->client;
    bool is_whole = window->size == object->size;
    struct client_get get = {remote_name(&arena, pack->source, remote_path(object)),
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
    struct expected_sum expected = expected_sum_from(&info);
    int verdict = verify_source(client, get.object, object->etag, &expected,
                                &(struct client_source){.size = window->size, .memory = window->bytes}, err);
    return take_verdict(pack, verdict, err);
}

struct piece {
    uint64_t offset, size;
    struct checksum crc;
};

struct pieces {
    VECTOR(struct piece) list;
    uint64_t bytes;
};

static void add_piece(struct pack *pack, const struct member *member, const struct window *window)
{
    struct checksum crc = digest_of(CHECKSUM_CRC64NVME, slice_of(window->bytes, window->size));
    LOCK_SCOPE(&pack->lock);
    struct pieces *pieces = map_get(&pack->pieces, slice_from(member->path));

    if (!pieces) {
        pieces = ARENA_NEW(&pack->arena, struct pieces);
        map_put(&pack->pieces, slice_from(member->path), pieces);
    }
    *ARENA_PUSH(&pack->arena, &pieces->list) = (struct piece){window->offset, window->size, crc};
    pieces->bytes += window->size;
}

/* A small object that two parts share is fetched whole for each. A large one is verified by pack_verify. */
static int read_object(void *context, const struct member *member, uint64_t offset, void *out, size_t size,
                       struct error *err)
{
    SCOPED(buffer) whole = {0};
    struct window window = {.offset = offset, .size = size, .bytes = out};

    if (size < member->size && member->size <= PACK_PART_BYTES)
        window = (struct window){.size = member->size, .bytes = buffer_extend(&whole, member->size)};
    if (fetch_window(context, member->owner, &window, err) < 0)
        return error_wrap(err, "cannot read '%s'", member->path);
    if (window.size < member->size)
        add_piece(context, member, &window);
    if (whole.size > 0)
        memcpy(out, whole.data + offset, size);
    return 0;
}

int pack_render(struct pack *pack, const struct shard *shard, uint64_t offset, uint8_t *out, size_t size,
                struct error *err)
{
    return shard_render(shard, offset, out, size, pack->folder.is_open ? read_file : read_object, pack, err);
}

/* A second reading of an object, from start to end, for a checksum that cannot be put together from pieces.
 */
struct rereading {
    struct pack *pack;
    const struct remote_object *object;
    struct buffer block;
    uint64_t block_offset;
    struct digest crc;
};

static void rereading_release(struct rereading *reading)
{
    buffer_release(&reading->block);
}

static int read_again(void *context, uint64_t offset, void *out, size_t size, struct error *err)
{
    struct rereading *reading = context;

    if (offset + size > reading->block_offset + reading->block.size) {
        struct window window = {.offset = offset,
                                .size = MAX(size, MIN(PACK_PART_BYTES, reading->object->size - offset))};

        reading->block.size = 0;
        reading->block_offset = offset;
        window.bytes = buffer_extend(&reading->block, window.size);
        if (fetch_window(reading->pack, reading->object, &window, err) < 0)
            return err->code;
    }
    memcpy(out, reading->block.data + (offset - reading->block_offset), size);
    digest_add(&reading->crc, slice_of(out, size));
    return 0;
}

/* Returns the verdict on bytes whose CRC64NVME is `packed`. */
static int verify_packed(struct pack *pack, const struct remote_object *object, const struct checksum *packed,
                         struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(rereading) reading = {.pack = pack, .object = object};
    struct client *client = pack->transfer->client;
    struct client_object name = remote_name(&arena, pack->source, remote_path(object));
    struct client_source source = {.size = object->size, .read = read_again, .context = &reading};
    struct expected_sum expected;

    if (expected_sum_fetch(client, name, object->etag, &expected, err) < 0)
        return err->code;
    if (expected.checksum.algorithm != CHECKSUM_CRC64NVME || expected.part_count > 0) {
        digest_init(&reading.crc, CHECKSUM_CRC64NVME);
        int verdict = verify_source(client, name, object->etag, &expected, &source, err);
        if (verdict != VERDICT_SAME)
            return verdict;
        expected.checksum = digest_result(&reading.crc);
    }
    return checksum_equal(packed, &expected.checksum) ? VERDICT_SAME : VERDICT_DIFFERENT;
}

static int compare_pieces(const void *a, const void *b)
{
    uint64_t first = ((const struct piece *)a)->offset, second = ((const struct piece *)b)->offset;

    return (first > second) - (first < second);
}

int pack_verify(struct pack *pack, const struct shard *shard, struct error *err)
{
    for (const struct member *member = shard->members; member < shard->members + shard->member_count;
         member++) {
        mutex_lock(&pack->lock);
        struct pieces *pieces = map_get(&pack->pieces, slice_from(member->path));
        mutex_unlock(&pack->lock);

        /* Some are missing only if the upload has failed already. */
        if (!pieces || pieces->bytes < member->size)
            continue;
        struct piece *list = pieces->list.items;
        qsort(list, pieces->list.count, sizeof *list, compare_pieces);
        struct checksum packed = list[0].crc;
        for (size_t i = 1; i < pieces->list.count; i++)
            packed = checksum_combine(&packed, &list[i].crc, list[i].size);
        if (take_verdict(pack, verify_packed(pack, member->owner, &packed, err), err) < 0)
            return error_wrap(err, "cannot read '%s'", member->path);
    }
    return 0;
}
