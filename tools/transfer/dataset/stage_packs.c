/* stage_packs.c - which folders of a listing are packs, and whether each is what its index describes.
 *
 * `pack` withdraws the index before it changes a shard, so shards that match an index are one version. Each
 * is then fetched on the condition that it still has the ETag of the listing. */
#include <string.h>

#include "tools/transfer/copy/parallel.h"
#include "tools/transfer/copy/upload.h"
#include "tools/transfer/copy/verify.h"
#include "tools/transfer/dataset/shards.h"
#include "tools/transfer/dataset/stage.h"

/* An object as an index describes it. */
struct part {
    const char *path, *etag;
    uint64_t size;
    struct checksum crc;
    const struct remote_object *object;
    bool is_doubtful;
};

struct reading {
    struct stage *stage;
    VECTOR(struct part) copied; /* those that have the size, but another ETag */
};

static struct slice folder_of(struct slice path)
{
    while (path.size > 0 && path.data[path.size - 1] != '/')
        path.size--;
    return path;
}

static struct slice leaf_of(struct slice path)
{
    return slice_skip(path, folder_of(path).size);
}

static bool is_pack_name(struct slice path)
{
    struct slice leaf = leaf_of(path);

    return shard_is_name(leaf) || slice_is(leaf, INDEX_PATH) || slice_is(leaf, MEMBERS_PATH);
}

bool stage_is_in_pack(const struct stage *stage, struct slice path)
{
    return is_pack_name(path) && map_get(&stage->packs, folder_of(path));
}

bool stage_is_outside_pack(const struct stage *stage, struct slice path)
{
    return stage_is_in_pack(stage, path) && !map_get(&stage->indexed, path);
}

bool stage_is_of_other_pack(const struct stage *stage, const char *path, const struct staged *staged)
{
    const struct remote_object *object = remote_find(&stage->listing, path);

    return !object || !map_get(&stage->indexed, object->path) || !stage_is_current(stage, staged, object);
}

static int refuse(const struct stage *stage, struct slice path, const char *flaw, struct error *err)
{
    return error_set(
        err, ERR_PRECONDITION,
        "the pack in s3://%s%.*s is not whole: '%.*s' %s. Run 'tarn pack' again, or wait for the "
        "run that is at work",
        stage->source, SLICE_ARGS(folder_of(path)), SLICE_ARGS(leaf_of(path)), flaw);
}

/* Without `entry`, the index says only that there is such an object. */
static int take_part(struct reading *reading, struct slice folder, const char *name, const json_t *entry,
                     struct error *err)
{
    struct stage *stage = reading->stage;
    struct part part = {.path = arena_printf(&stage->arena, "%.*s%s", SLICE_ARGS(folder), name),
                        .size = (uint64_t)json_integer_of(entry, "size")};
    struct slice path = slice_from(part.path);
    const char *etag = json_text_of(entry, "etag");

    map_put(&stage->indexed, path, stage);
    if (!stage_is_selected(stage, path))
        return 0;
    map_put(&stage->packs, folder, stage);
    part.object = remote_find(&stage->listing, part.path);
    if (!part.object)
        return refuse(stage, path, "is missing", err);
    if (entry && part.object->size != part.size)
        return refuse(stage, path, "does not have the size that the index gives", err);
    if (!entry || strcmp(part.object->etag, etag) == 0)
        return 0;
    part.etag = arena_string(&stage->arena, slice_from(etag));
    if (!checksum_from_base64(CHECKSUM_CRC64NVME, slice_from(json_text_of(entry, "crc64nvme")), &part.crc))
        part.crc = (struct checksum){0};
    *ARENA_PUSH(&stage->arena, &reading->copied) = part;
    return 0;
}

static int take_index(struct reading *reading, struct slice folder, const json_t *index, struct error *err)
{
    const json_t *shards = json_object_get(index, "shards");

    for (size_t i = 0; i < json_array_size(shards); i++) {
        const json_t *entry = json_array_get(shards, i);

        if (take_part(reading, folder, json_text_of(entry, "name"), entry, err) < 0)
            return err->code;
    }
    if (take_part(reading, folder, INDEX_PATH, NULL, err) < 0)
        return err->code;
    return take_part(reading, folder, MEMBERS_PATH, json_object_get(index, "members_object"), err);
}

/* Other tools give their shards the same names, but no label. Returns 1 if `pack` wrote the object. */
static int is_ours(struct stage *stage, const struct remote_object *object, struct error *err)
{
    struct client_object name = remote_name(&stage->arena, stage->plan.source, remote_path(object));
    struct client_info info;

    if (slice_is(leaf_of(object->path), MEMBERS_PATH))
        return 1;
    if (client_head(stage->transfer->client, name, 0, &info, err) == 0)
        return info.label[0] != '\0';
    return err->code == ERR_NOT_FOUND ? refuse(stage, object->path, "has just been deleted", err) : err->code;
}

/* Whether that object, or a later one that is named as a part of a pack in its folder, is selected. */
static bool selects_beside(const struct stage *stage, const struct remote_object *first)
{
    const struct remote_object *end = stage->listing.objects.items + stage->listing.objects.count;
    struct slice folder = folder_of(first->path);

    for (const struct remote_object *object = first; object < end && slice_starts_with(object->path, folder);
         object++)
        if (slice_equal(folder_of(object->path), folder) && is_pack_name(object->path) &&
            stage_is_selected(stage, object->path))
            return true;
    return false;
}

/* `sign` is the first object that makes its folder look like a pack. */
static int read_pack(struct reading *reading, const struct remote_object *sign, struct error *err)
{
    struct stage *stage = reading->stage;
    json_auto_t *index = NULL;
    struct slice folder = folder_of(sign->path);
    const char *path = arena_printf(&stage->arena, "%.*s" INDEX_PATH, SLICE_ARGS(folder));
    int code = ERR_NOT_FOUND;

    if (remote_find(&stage->listing, path))
        code = document_read(stage->transfer->client, stage->plan.source, path, INDEX_FORMAT, &index, err);
    if (code == 0)
        return take_index(reading, folder, index, err);
    if (code != ERR_NOT_FOUND && code != ERR_CORRUPT && code != ERR_TOO_LARGE && code != ERR_DENIED)
        return code;
    int ours = selects_beside(stage, sign) ? is_ours(stage, sign, err) : 0;
    if (ours <= 0 || code == ERR_DENIED)
        return ours <= 0 ? ours : code;
    return refuse(stage, slice_from(path), code == ERR_NOT_FOUND ? "is missing" : "is damaged", err);
}

/* A copy of a pack may have other ETags. The store's CRC settles whether it has the same bytes, if both it
 * and the index have one. */
static int compare_copy(void *context, size_t index, struct error *err)
{
    SCOPED(arena) arena = {0};
    const struct reading *reading = context;
    const struct stage *stage = reading->stage;
    struct part *part = &reading->copied.items[index];
    struct client_info info;

    if (verify_head(stage->transfer->client, remote_name(&arena, stage->plan.source, part->path),
                    part->object->etag, &info, err) < 0)
        return err->code == ERR_NOT_FOUND || err->code == ERR_PRECONDITION
                   ? refuse(stage, part->object->path, "keeps changing", err)
                   : err->code;
    part->is_doubtful = part->crc.algorithm == CHECKSUM_NONE ||
                        info.checksum.algorithm != CHECKSUM_CRC64NVME || info.composite;
    if (part->is_doubtful || checksum_equal(&part->crc, &info.checksum))
        return 0;
    return refuse(stage, part->object->path, "is not the one that the index describes", err);
}

int stage_read_packs(struct stage *stage, struct error *err)
{
    SCOPED(map) seen = {0};
    struct reading reading = {.stage = stage};
    const struct remote_object *objects = stage->listing.objects.items;
    size_t count = stage->lists_one ? 0 : stage->listing.objects.count;

    for (size_t i = 0; i < count; i++) {
        struct slice path = objects[i].path;

        if (is_pack_name(path) && !slice_is(leaf_of(path), INDEX_PATH) &&
            !map_put(&seen, folder_of(path), stage) && read_pack(&reading, &objects[i], err) < 0)
            return err->code;
    }
    if (parallel_each(stage->transfer, reading.copied.count, compare_copy, &reading, err) < 0)
        return err->code;
    for (size_t i = 0; i < reading.copied.count; i++)
        if (reading.copied.items[i].is_doubtful)
            map_put(&stage->doubtful, reading.copied.items[i].object->path, &reading.copied.items[i]);
    return 0;
}

/* The ETag that a store gave to this file when `pack` uploaded it, in `part_count` parts or as a whole. */
static int digest_as_uploaded(struct open_file *file, uint64_t size, size_t part_count, struct digest *whole,
                              struct error *err)
{
    uint64_t part_bytes = upload_part_bytes(size, PACK_PART_BYTES);

    for (uint64_t done = 0; done < size; done += part_bytes) {
        struct client_source source = open_file_source(file, done, MIN(part_bytes, size - done));
        struct digest part;

        digest_init(&part, whole->algorithm);
        if (client_source_digest(&source, part_count > 0 ? &part : whole, err) < 0)
            return err->code;
        struct checksum sum = digest_result(&part);
        if (part_count > 0)
            digest_add(whole, checksum_slice(&sum));
    }
    return 0;
}

int stage_verify_part(const struct stage *stage, const struct remote_object *object, struct open_file *file,
                      struct error *err)
{
    const struct part *part = map_get(&stage->doubtful, object->path);
    struct digest digest;

    if (!part)
        return 0;
    struct expected_sum expected = part->crc.algorithm != CHECKSUM_NONE ? (struct expected_sum){part->crc, 0}
                                                                        : expected_sum_from_etag(part->etag);
    if (expected.checksum.algorithm != CHECKSUM_NONE) {
        digest_init(&digest, expected.checksum.algorithm);
        if (digest_as_uploaded(file, part->size, expected.part_count, &digest, err) < 0)
            return err->code;
        struct checksum sum = digest_result(&digest);
        if (checksum_equal(&sum, &expected.checksum))
            return 0;
    }
    return error_set(err, ERR_CORRUPT, "it is not the one that the pack's index describes");
}
