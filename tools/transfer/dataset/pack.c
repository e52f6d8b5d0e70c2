/* pack.c - uploads the shards that the lake does not hold yet, and then their index.
 *
 * A shard's label, in its metadata, says what went into it. It lets a run resume, and tells our shards from
 * other objects of the same name. Both indexes are withdrawn before any shard changes. */
#include "tools/transfer/dataset/pack.h"

#include <string.h>

#include "tools/transfer/copy/parallel.h"

#define MEMBERS_LABEL "members"

static void pack_release(struct pack *pack)
{
    map_release(&pack->pieces);
    remote_listing_release(&pack->target);
    remote_listing_release(&pack->objects);
    tree_release(&pack->tree);
    descriptor_release(&pack->folder);
    arena_release(&pack->arena);
}

static int open_part(void *context, const struct upload_item *item, uint64_t offset, uint64_t size,
                     struct open_file *file, struct buffer *buffer, struct client_source *out,
                     struct error *err)
{
    uint8_t *bytes = buffer_extend(buffer, size);

    (void)file;
    *out = (struct client_source){.size = size, .memory = bytes};
    return pack_render(context, item->owner, offset, bytes, size, err);
}

static int check_item(void *context, const struct upload_item *item, struct error *err)
{
    return pack_verify(context, item->owner, err);
}

static int head_in_target(const struct pack *pack, const char *path, struct client_info *info,
                          struct error *err)
{
    SCOPED(arena) arena = {0};

    return client_head(pack->transfer->client, remote_name(&arena, pack->request->target, path), 0, info,
                       err);
}

static int head_ours(const struct pack *pack, const char *path, struct client_info *info, struct error *err)
{
    if (head_in_target(pack, path, info, err) < 0)
        return err->code;
    if (!info->label[0])
        return error_set(err, ERR_CONFLICT,
                         "'%s' is there already, and 'tarn pack' did not write it; choose another prefix",
                         path);
    return 0;
}

static int compare_with_remote(void *context, size_t index, struct error *err)
{
    struct pack *pack = context;
    const struct shard *shard = &pack->layout.shards.items[index];
    const struct remote_object *object = remote_find(&pack->target, shard->name);
    struct client_info info;

    if (!object)
        return 0;
    if (head_ours(pack, shard->name, &info, err) < 0)
        return err->code;
    if (info.checksum.algorithm != CHECKSUM_CRC64NVME || info.composite)
        info.checksum = (struct checksum){0};
    if (strcmp(info.label, shard->label) == 0 && info.size == shard->size)
        pack->stored[index] = (struct client_stored){info.size, info.etag, info.checksum};
    return 0;
}

static int check_indexes(const struct pack *pack, struct error *err)
{
    json_auto_t *index = NULL;
    struct client_info info;

    if (remote_find(&pack->target, INDEX_PATH) && document_read(pack->transfer->client, pack->request->target,
                                                                INDEX_PATH, INDEX_FORMAT, &index, err) < 0)
        return error_wrap(err, "the index that is there would be replaced");
    return remote_find(&pack->target, MEMBERS_PATH) ? head_ours(pack, MEMBERS_PATH, &info, err) : 0;
}

static int plan_uploads(struct pack *pack, struct error *err)
{
    struct location target = pack->request->target;

    pack->stored = ARENA_ARRAY(&pack->arena, struct client_stored, pack->layout.shards.count);
    pack->plan = (struct upload_plan){.target = target,
                                      .verb = "packing",
                                      .content_type = "application/x-tar",
                                      .part_bytes = PACK_PART_BYTES,
                                      .context = pack,
                                      .open = open_part,
                                      .check = check_item};
    if (remote_list(pack->transfer, target, &pack->target, err) < 0 || check_indexes(pack, err) < 0)
        return err->code;
    if (parallel_each(pack->transfer, pack->layout.shards.count, compare_with_remote, pack, err) < 0)
        return err->code;
    for (size_t i = 0; i < pack->layout.shards.count; i++) {
        const struct shard *shard = &pack->layout.shards.items[i];

        if (!pack->stored[i].etag.text[0])
            *ARENA_PUSH(&pack->arena, &pack->plan.uploads) = (struct upload_item){
                .path = shard->name, .size = shard->size, .label = shard->label, .owner = shard};
    }
    return 0;
}

/* Shards of an earlier, longer run would be read by anyone who globs. */
static int find_surplus(const struct pack *pack, struct delete_batch *surplus, struct error *err)
{
    SCOPED(map) names = {0};

    for (size_t i = 0; i < pack->layout.shards.count; i++)
        map_put(&names, slice_from(pack->layout.shards.items[i].name), &names);
    for (size_t i = 0; i < pack->target.objects.count; i++) {
        struct slice path = pack->target.objects.items[i].path;
        struct client_info info;

        if (!shard_is_name(path) || map_get(&names, path))
            continue;
        if (head_in_target(pack, (const char *)path.data, &info, err) < 0)
            return err->code;
        if (info.label[0])
            delete_batch_add(surplus, (const char *)path.data);
    }
    return 0;
}

static int write_members(struct pack *pack, struct error *err)
{
    SCOPED(buffer) lines = {0};
    struct client_put put = {.object = remote_name(&pack->arena, pack->request->target, MEMBERS_PATH),
                             .content_type = "application/jsonl",
                             .label = MEMBERS_LABEL};

    for (size_t i = 0; i < pack->layout.shards.count; i++) {
        const struct shard *shard = &pack->layout.shards.items[i];

        for (const struct member *member = shard->members; member < shard->members + shard->member_count;
             member++) {
            json_auto_t *line =
                json_pack("{s:s, s:s, s:I, s:I}", "path", member->path, "shard", shard->name, "offset",
                          (json_int_t)member->data_offset, "size", (json_int_t)member->size);

            document_add_text(&lines, line, JSON_COMPACT);
        }
    }
    if (client_put(pack->transfer->client, &put,
                   &(struct client_source){.size = lines.size, .memory = lines.data}, &pack->stored_members,
                   err) < 0)
        return error_wrap(err, "cannot write " MEMBERS_PATH);
    return 0;
}

static void add_counts(const struct pack *pack, json_t *json)
{
    uint64_t samples = 0, bytes = 0;

    for (size_t i = 0; i < pack->layout.shards.count; i++) {
        samples += pack->layout.shards.items[i].sample_count;
        bytes += pack->layout.shards.items[i].size;
    }
    result_set_count(json, "samples", samples);
    result_set_count(json, "files", pack->layout.members.count);
    result_set_count(json, "bytes", bytes);
}

/* The CRC still tells the object after a tool has copied it and given it another ETag. */
static json_t *describe_object(const char *name, const struct client_stored *stored)
{
    json_t *entry = json_object();

    result_set_text(entry, "name", name);
    result_set_count(entry, "size", stored->size);
    result_set_text(entry, "etag", stored->etag.text);
    result_set_crc(entry, &stored->crc);
    return entry;
}

static int write_index(struct pack *pack, struct error *err)
{
    json_auto_t *index = document_new(INDEX_FORMAT);
    json_t *shards = json_array();

    add_counts(pack, index);
    json_object_set_new(index, "seed",
                        pack->request->shuffle ? json_count(pack->request->seed) : json_null());
    result_set_text(index, "members", MEMBERS_PATH);
    json_object_set_new(index, "members_object", describe_object(MEMBERS_PATH, &pack->stored_members));
    json_object_set_new(index, "shards", shards);
    for (size_t i = 0; i < pack->layout.shards.count; i++) {
        const struct shard *shard = &pack->layout.shards.items[i];
        json_t *entry = describe_object(shard->name, &pack->stored[i]);

        result_set_count(entry, "samples", shard->sample_count);
        result_set_count(entry, "files", shard->member_count);
        json_array_append_new(shards, entry);
    }
    return document_write(pack->transfer->client, pack->request->target, INDEX_PATH, index, err);
}

/* Another run into the same prefix may have replaced some. */
static int check_shards(struct pack *pack, struct error *err)
{
    SCOPED(remote_listing) now = {0};

    if (remote_list(pack->transfer, pack->request->target, &now, err) < 0)
        return err->code;
    for (size_t i = 0; i < pack->layout.shards.count; i++) {
        const char *name = pack->layout.shards.items[i].name;
        const struct remote_object *object = remote_find(&now, name);

        if (!object || strcmp(object->etag, pack->stored[i].etag.text) != 0)
            return error_set(err, ERR_CONFLICT, "'%s' was replaced or deleted in the lake meanwhile", name);
    }
    return 0;
}

static int withdraw(const struct pack *pack, const char *path, struct error *err)
{
    return remote_find(&pack->target, path)
               ? remote_delete(pack->transfer->client, pack->request->target, path, err)
               : 0;
}

static int publish(struct pack *pack, struct delete_batch *surplus, struct error *err)
{
    struct client *client = pack->transfer->client;
    struct location target = pack->request->target;
    bool changes = pack->plan.uploads.count > 0 || surplus->keys.count > 0;

    if ((changes && (withdraw(pack, INDEX_PATH, err) < 0 || withdraw(pack, MEMBERS_PATH, err) < 0)) ||
        upload_all(pack->transfer, &pack->plan, err) < 0)
        return err->code;
    for (size_t i = 0; i < pack->plan.uploads.count; i++) {
        const struct upload_item *item = &pack->plan.uploads.items[i];

        pack->stored[(const struct shard *)item->owner - pack->layout.shards.items] = item->stored;
    }
    if (delete_batch_send(client, surplus, err) < 0 || upload_sweep(client, target, shard_is_name, err) < 0 ||
        check_shards(pack, err) < 0 || write_members(pack, err) < 0)
        return err->code;
    return write_index(pack, err);
}

static void describe(const struct pack *pack, json_t *result)
{
    size_t others = 0;

    for (size_t i = 0; i < pack->layout.members.count; i++)
        others += !member_is_sample(&pack->layout.members.items[i]);
    if (others > 0)
        transfer_note(pack->transfer,
                      "%zu files are not named KEY.EXTENSION: they are packed, but are part of no sample",
                      others);
    add_counts(pack, result);
    result_set_count(result, "shards", pack->layout.shards.count);
    result_set_count(result, "uploaded", pack->plan.uploads.count);
    result_set_count(result, "unchanged", pack->layout.shards.count - pack->plan.uploads.count);
}

int transfer_pack(struct transfer *transfer, const struct pack_request *request, json_t *result,
                  struct error *err)
{
    SCOPED(pack) pack = {.transfer = transfer, .request = request};
    SCOPED(delete_batch) surplus = {.at = request->target};

    if (pack_find_members(&pack, err) < 0)
        return err->code;
    if (pack.layout.members.count == 0)
        return error_set(err, ERR_NOT_FOUND, "'%s' holds no files", request->source);
    shards_lay_out(&pack.layout, request, &pack.arena);
    if (plan_uploads(&pack, err) < 0 || find_surplus(&pack, &surplus, err) < 0)
        return err->code;
    describe(&pack, result);
    if (transfer->options.dry_run) {
        for (size_t i = 0; i < pack.plan.uploads.count; i++)
            result_add_step(transfer, result, "write", pack.plan.uploads.items[i].path);
        for (size_t i = 0; i < surplus.keys.count; i++)
            result_add_step(transfer, result, "delete", path_leaf((const char *)surplus.keys.items[i].data));
    } else if (publish(&pack, &surplus, err) < 0) {
        return err->code;
    }
    if (pack.has_unverified)
        transfer_note(transfer, "the store has no checksum for some sources: only their sizes were checked");
    transfer_add_totals(transfer, result);
    return 0;
}
