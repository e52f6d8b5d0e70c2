#include "tools/transfer/copy/upload.h"

#include <string.h>

#include "tools/transfer/copy/parallel.h"
#include "tools/transfer/copy/verify.h"

struct uploads {
    struct transfer *transfer;
    struct upload_plan *plan;
};

struct sending {
    struct arena arena;
    struct client *client;
    struct upload_item *item;
    struct client_put put;
    uint64_t part_bytes;
    size_t part_count;
    struct client_upload multipart; /* has an id once it has begun */
    struct client_stored *parts;    /* at first, what an earlier run left */
};

/* A key that may write need not be allowed to see unfinished uploads, and not every store lists them. */
static int unless_unlisted(const struct error *err)
{
    return err->code == ERR_DENIED || err->code == ERR_UNSUPPORTED || err->code == ERR_NOT_FOUND ? 0
                                                                                                 : err->code;
}

static int adopt_or_abort(void *context, const struct client_upload *found, struct error *err)
{
    struct sending *upload = context;

    if (!slice_equal(found->object.key, upload->put.object.key))
        return 0;
    if (upload->multipart.id[0] || upload->item->label)
        return client_upload_abort(upload->client, found, err);
    upload->multipart = *found;
    upload->multipart.object = upload->put.object;
    return 0;
}

static bool has_parts_of_ours(const struct sending *upload)
{
    for (size_t i = 0; i < upload->part_count; i++)
        if (upload->parts[i].size == upload->part_bytes)
            return true;
    return false;
}

static int begin_multipart(struct sending *upload, struct error *err)
{
    struct client *client = upload->client;
    struct client_upload *multipart = &upload->multipart;

    upload->parts = ARENA_ARRAY(&upload->arena, struct client_stored, upload->part_count);
    /* Two runs may make the same copy, and neither must end the other's upload. */
    if (!upload->put.is_copy &&
        client_list_uploads(client, upload->put.object, adopt_or_abort, upload, err) < 0 &&
        unless_unlisted(err) < 0)
        return err->code;
    if (multipart->id[0]) {
        int code = client_upload_parts(client, multipart, upload->parts, upload->part_count, err);

        if (code == 0 && has_parts_of_ours(upload))
            return 0;
        if ((code < 0 && unless_unlisted(err) < 0) ||
            (client_upload_abort(client, multipart, err) < 0 && unless_unlisted(err) < 0))
            return err->code;
        memset(upload->parts, 0, upload->part_count * sizeof *upload->parts);
        multipart->id[0] = '\0';
    }
    return client_upload_start(client, &upload->put, multipart, err);
}

uint64_t upload_part_bytes(uint64_t size, uint64_t usual_bytes)
{
    return MAX(usual_bytes, (size / CLIENT_PARTS_MAX / MIB + 1) * MIB);
}

static int open_upload(void *context, size_t index, void *state, struct error *err)
{
    const struct uploads *all = context;
    struct sending *upload = state;
    struct upload_item *item = &all->plan->uploads.items[index];

    upload->client = all->transfer->client;
    upload->item = item;
    upload->put = (struct client_put){
        .object = remote_name(&upload->arena, all->plan->target, item->path),
        .content_type = all->plan->content_type,
        .label = item->label,
        .is_copy = item->original != NULL,
    };
    upload->part_bytes = upload_part_bytes(item->size, all->plan->part_bytes);
    upload->part_count = pieces_in(item->size, upload->part_bytes);
    if (upload->part_count > 1 && begin_multipart(upload, err) < 0)
        return err->code;
    return (int)upload->part_count;
}

/* Returns 1 if the store holds just these bytes as the part, whose CRC is then filled in. */
static int resume_part(struct client_stored *part, const struct client_source *source, struct error *err)
{
    struct checksum expected =
        part->crc.algorithm != CHECKSUM_NONE ? part->crc : expected_sum_from_etag(part->etag.text).checksum;

    if (part->size != source->size || expected.algorithm == CHECKSUM_NONE)
        return 0;
    if (source_checksum(source, expected.algorithm, &part->crc, err) < 0)
        return err->code;
    if (!checksum_equal(&part->crc, &expected))
        return 0;
    if (expected.algorithm != CHECKSUM_CRC64NVME &&
        source_checksum(source, CHECKSUM_CRC64NVME, &part->crc, err) < 0)
        return err->code;
    return 1;
}

static int copy_part(const struct upload_plan *plan, struct sending *upload, size_t index, uint64_t size,
                     struct error *err)
{
    SCOPED(arena) arena = {0};
    const struct remote_object *object = upload->item->original;
    struct client_original original = {remote_name(&arena, plan->target, remote_path(object)), object->etag,
                                       index * upload->part_bytes, size};

    if (upload->part_count > 1)
        return client_copy(upload->client, &original, &upload->multipart, (unsigned)index + 1,
                           &upload->parts[index], err);
    return client_copy(upload->client, &original, &(struct client_upload){.object = upload->put.object}, 0,
                       &upload->item->stored, err);
}

static int send_part(void *context, void *state, size_t index, struct error *err)
{
    const struct uploads *all = context;
    struct progress *progress = &all->transfer->progress;
    struct sending *upload = state;
    uint64_t offset = index * upload->part_bytes, size = MIN(upload->part_bytes, upload->item->size - offset);
    SCOPED(open_file) file = {0};
    SCOPED(buffer) buffer = {0};
    struct client_source source;

    if (upload->item->original) {
        progress->copied_bytes += size;
        return copy_part(all->plan, upload, index, size, err);
    }
    int code = all->plan->open(all->plan->context, upload->item, offset, size, &file, &buffer, &source, err);
    if (code == 0 && upload->part_count == 1)
        code = client_put(upload->client, &upload->put, &source, &upload->item->stored, err);
    else if (code == 0 && (code = resume_part(&upload->parts[index], &source, err)) == 0)
        code = client_upload_part(upload->client, &upload->multipart, (unsigned)index + 1, &source,
                                  &upload->parts[index], err);
    if (code < 0)
        return code;
    *(code > 0 ? &progress->resumed_bytes : &progress->moved_bytes) += size;
    return 0;
}

static int close_upload(void *context, void *state, struct error *outcome)
{
    const struct uploads *all = context;
    const struct upload_plan *plan = all->plan;
    struct sending *upload = state;
    struct error scratch = {0};

    /* A change also explains a checksum that the store refused. */
    if (plan->check && plan->check(plan->context, upload->item, &scratch) < 0)
        *outcome = scratch;
    if (outcome->code == 0 && upload->part_count > 1 &&
        client_upload_complete(upload->client, &upload->multipart, NULL, upload->parts, upload->part_count,
                               &upload->item->stored, &scratch) < 0)
        *outcome = scratch;
    all->transfer->progress.files += outcome->code == 0;
    if (outcome->code < 0 && outcome->code != ERR_UNAVAILABLE && outcome->code != ERR_CANCELLED &&
        upload->multipart.id[0] && client_upload_abort(upload->client, &upload->multipart, &scratch) < 0)
        transfer_note(all->transfer, "the unfinished upload of '%s' stays: %s", upload->item->path,
                      scratch.message);
    if (outcome->code < 0)
        error_wrap(outcome, "cannot upload s3://%s/%.*s", plan->target.bucket,
                   SLICE_ARGS(upload->put.object.key));
    arena_release(&upload->arena);
    return outcome->code;
}

int upload_all(struct transfer *transfer, struct upload_plan *plan, struct error *err)
{
    struct uploads all = {transfer, plan};
    struct parallel_work work = {.count = plan->uploads.count,
                                 .context = &all,
                                 .item_size = sizeof(struct sending),
                                 .open = open_upload,
                                 .piece = send_part,
                                 .close = close_upload};
    uint64_t bytes = 0;

    for (size_t i = 0; i < plan->uploads.count; i++)
        bytes += plan->uploads.items[i].size;
    progress_begin(transfer, plan->verb, plan->uploads.count, bytes);
    int code = parallel_run(transfer, &work, err);
    progress_end(transfer);
    return code;
}

struct upload_sweep {
    struct client *client;
    size_t prefix_size;
    bool (*accepts)(struct slice path);
};

static int abort_found(void *context, const struct client_upload *found, struct error *err)
{
    const struct upload_sweep *sweep = context;

    if (sweep->accepts && !sweep->accepts(slice_skip(found->object.key, sweep->prefix_size)))
        return 0;
    return client_upload_abort(sweep->client, found, err);
}

int upload_sweep(struct client *client, struct location at, bool (*accepts)(struct slice path),
                 struct error *err)
{
    struct upload_sweep sweep = {client, strlen(at.prefix), accepts};
    struct client_object prefix = {at.bucket, slice_from(at.prefix)};

    if (client_list_uploads(client, prefix, abort_found, &sweep, err) < 0 && unless_unlisted(err) < 0)
        return error_wrap(err, "cannot abort the unfinished uploads in s3://%s/%s", at.bucket, at.prefix);
    return 0;
}
