#include "tools/transfer/copy/download.h"

#include "tarn/base/hash.h"
#include "tools/transfer/copy/parallel.h"
#include "tools/transfer/copy/verify.h"

#define PIECE_BYTES (16 * MIB)
#define PIECES_MAX 100000

struct downloads {
    struct transfer *transfer;
    struct download_plan *plan;
    struct partial_folder partials;
    struct sync_queue *queue;
};

struct download {
    struct arena arena;
    const struct remote_object *object;
    struct client_object name;
    struct partial partial;
    bool is_done;
    bool has_expected; /* else the one GET brings it */
    struct expected_sum expected;
    struct checksum *sums; /* for each piece */
};

struct piece {
    struct transfer *transfer;
    struct download *download;
    struct client_info info;
    struct digest digest;
    struct piece_writer writer;
};

static void downloads_release(struct downloads *all)
{
    partial_folder_release(&all->partials);
}

static void piece_release(struct piece *piece)
{
    piece_writer_release(&piece->writer);
}

/* Whether the checksums of that many pieces can be compared with the expected one. */
static bool pieces_serve(const struct expected_sum *expected, size_t piece_count)
{
    return (checksum_is_crc(expected->checksum.algorithm) && expected->part_count == 0) ||
           piece_count == MAX(expected->part_count, 1);
}

/* Where the checksum goes by parts, so do the pieces: then no byte is read twice. */
static int choose_pieces(struct client *client, struct download *download, const struct checksum *crc,
                         uint64_t *piece_bytes, struct error *err)
{
    const struct remote_object *object = download->object;
    uint64_t part_bytes = 0;

    download->has_expected = crc || object->size > PIECE_BYTES;
    if (crc)
        download->expected.checksum = *crc;
    else if (download->has_expected &&
             expected_sum_fetch(client, download->name, object->etag, &download->expected, err) < 0)
        return err->code;
    if (download->expected.part_count > 0 &&
        verify_part_size(client, download->name, 1, &part_bytes, err) < 0)
        return err->code;
    *piece_bytes = part_bytes > 0 && pieces_in(object->size, part_bytes) == download->expected.part_count
                       ? part_bytes
                       : MAX(PIECE_BYTES, object->size / PIECES_MAX / MIB * MIB + MIB);
    return 0;
}

static int open_download(void *context, size_t index, void *item, struct error *err)
{
    struct downloads *all = context;
    const struct download_plan *plan = all->plan;
    struct download *download = item;
    const struct remote_object *object = plan->files.items[index].object;
    const char *path = remote_path(object);
    uint64_t piece_bytes = 0;

    download->object = object;
    download->name = remote_name(&download->arena, plan->source, path);
    if (partial_lock(&download->partial, all->transfer, &all->partials, path, err) < 0)
        return err->code;
    int done = plan->is_done ? plan->is_done(plan->context, object, err) : 0;
    if (done != 0) {
        download->is_done = done > 0;
        return MIN(done, 0);
    }
    if (choose_pieces(all->transfer->client, download, plan->files.items[index].crc, &piece_bytes, err) < 0)
        return err->code;
    size_t piece_count = pieces_in(object->size, piece_bytes);
    bool is_read_back = download->expected.checksum.algorithm != CHECKSUM_NONE &&
                        !pieces_serve(&download->expected, piece_count);
    download->sums = ARENA_ARRAY(&download->arena, struct checksum, piece_count);
    if (partial_prepare(&download->partial, object->size, piece_bytes, is_read_back, err) < 0)
        return err->code;
    return (int)piece_count;
}

/* Ties a piece's bytes to their place in one version of the object. Never 0. */
static uint64_t stamp_of(const struct download *download, size_t index)
{
    uint64_t seed = hash_bytes(index * download->partial.piece_bytes, slice_from(download->object->etag));

    return hash_bytes(seed, checksum_slice(&download->sums[index])) | 1;
}

/* Stamps need a checksum even if the expected one cannot be put together from pieces. */
static void start_digest(const struct download *download, struct digest *digest)
{
    enum checksum_algorithm algorithm = download->expected.checksum.algorithm;

    digest_init(digest,
                algorithm != CHECKSUM_NONE && pieces_serve(&download->expected, download->partial.piece_count)
                    ? algorithm
                    : CHECKSUM_CRC64NVME);
}

static void take_expected(struct piece *piece)
{
    struct download *download = piece->download;

    if (download->has_expected)
        return;
    download->expected = expected_sum_from(&piece->info);
    download->has_expected = true;
    start_digest(download, &piece->digest);
}

static int take_bytes(void *context, uint64_t offset, struct slice bytes, struct error *err)
{
    struct piece *piece = context;

    if (offset + bytes.size > piece->download->object->size)
        return error_set(err, ERR_PRECONDITION, "the object is longer than it was listed");
    piece->transfer->progress.moved_bytes += bytes.size;
    take_expected(piece);
    digest_add(&piece->digest, bytes);
    return piece_writer_add(&piece->writer, bytes, err);
}

/* Returns 1 if an earlier run left the piece in place. */
static int resume_piece(struct download *download, size_t index, uint64_t length, struct error *err)
{
    struct partial *partial = &download->partial;
    struct client_source source = open_file_source(&partial->file, index * partial->piece_bytes, length);
    struct digest digest;

    if (partial->stamps[index] == 0)
        return 0;
    start_digest(download, &digest);
    if (client_source_digest(&source, &digest, err) < 0)
        return err->code;
    download->sums[index] = digest_result(&digest);
    return partial->stamps[index] == stamp_of(download, index);
}

static int fetch_piece(void *context, void *item, size_t index, struct error *err)
{
    struct transfer *transfer = ((struct downloads *)context)->transfer;
    struct download *download = item;
    struct partial *partial = &download->partial;
    uint64_t size = partial->size, offset = index * partial->piece_bytes;
    uint64_t length = MIN(partial->piece_bytes, size - offset);
    SCOPED(piece) piece = {.transfer = transfer, .download = download};
    struct client_get get = {
        download->name, offset, length < size ? length : 0, download->object->etag, {take_bytes, &piece}};
    int resumed = resume_piece(download, index, length, err);

    if (resumed != 0) {
        transfer->progress.resumed_bytes += resumed > 0 ? length : 0;
        return MIN(resumed, 0);
    }
    start_digest(download, &piece.digest);
    piece.writer = piece_writer_at(partial, index);
    if (client_get(transfer->client, &get, &piece.info, err) < 0 ||
        piece_writer_flush(&piece.writer, err) < 0)
        return err->code;
    if (piece.writer.offset != offset + length)
        return error_set(err, ERR_PRECONDITION, "the object is shorter than it was listed");
    take_expected(&piece);
    download->sums[index] = digest_result(&piece.digest);
    return partial->piece_count > 1 ? partial_write_stamp(partial, index, stamp_of(download, index), err) : 0;
}

static int verify(const struct downloads *all, struct download *download, struct error *err)
{
    struct partial *partial = &download->partial;
    struct client_source source = open_file_source(&partial->file, 0, partial->size);

    if (verify_from_pieces(&download->expected, download->sums, partial->piece_count, partial->piece_bytes,
                           partial->size))
        return 0;
    int verdict = verify_source(all->transfer->client, download->name, download->object->etag,
                                &download->expected, &source, err);
    if (verdict == VERDICT_DIFFERENT)
        return error_set(err, ERR_CORRUPT, "the bytes that came do not match the %s checksum",
                         checksum_name(download->expected.checksum.algorithm));
    all->plan->unverified += verdict == VERDICT_UNKNOWN;
    return MIN(verdict, 0);
}

static void discard(const struct downloads *all, const struct partial *partial)
{
    struct error err;

    if (partial->file.descriptor.is_open &&
        folder_remove(&all->partials.folder, partial->name.text, false, &err) < 0)
        transfer_note(all->transfer, "%s", err.message);
}

/* After a local error what was written is in doubt, and on a full disk it is in the way. */
static bool is_worth_resuming(const struct partial *partial, const struct error *outcome)
{
    return partial->piece_count != 1 && (outcome->code == ERR_UNAVAILABLE || outcome->code == ERR_CANCELLED ||
                                         outcome->code == ERR_DENIED);
}

/* Returns the outcome if it should stop the other files. */
static int conclude(const struct downloads *all, const struct remote_object *object, struct partial *partial,
                    struct error *outcome)
{
    const struct download_plan *plan = all->plan;

    all->transfer->progress.files += outcome->code == 0;
    if (outcome->code < 0 && !is_worth_resuming(partial, outcome))
        discard(all, partial);
    partial_release(partial);
    if (outcome->code == 0 || (plan->failed && plan->failed(plan->context, object, outcome) == 0))
        return 0;
    return error_wrap(outcome, "cannot fetch s3://%s/%s%s", plan->source.bucket, plan->source.prefix,
                      object->path.data);
}

static int publish_batch(void *context, struct downloaded *batch, size_t count, struct error *err)
{
    const struct downloads *all = context;
    int code = 0;

    all->plan->publish(all->plan->context, batch, count);
    for (struct downloaded *file = batch; file < batch + count; file++)
        if (conclude(all, file->object, &file->partial, &file->outcome) < 0 && code == 0)
            code = (*err = file->outcome).code;
    return code;
}

static int close_download(void *context, void *item, struct error *outcome)
{
    const struct downloads *all = context;
    struct download *download = item;
    struct error scratch;

    if (download->is_done) {
        all->transfer->progress.resumed_bytes += download->object->size;
        discard(all, &download->partial);
    } else if (outcome->code == 0 &&
               (verify(all, download, &scratch) < 0 || partial_trim(&download->partial, &scratch) < 0)) {
        *outcome = scratch;
    }
    arena_release(&download->arena);
    if (outcome->code < 0 || download->is_done)
        return conclude(all, download->object, &download->partial, outcome);
    return sync_queue_add(all->queue, download->object, &download->partial, outcome);
}

static int sync_names(const struct download_plan *plan, struct error *err)
{
    SCOPED(map) synced = {0};

    for (size_t i = 0; i < plan->files.count; i++)
        if (folder_sync_names(plan->folder, remote_path(plan->files.items[i].object), &synced, err) < 0)
            return err->code;
    return 0;
}

int download_all(struct transfer *transfer, struct download_plan *plan, struct error *err)
{
    SCOPED(downloads) all = {.transfer = transfer, .plan = plan};
    struct parallel_work work = {.count = plan->files.count,
                                 .context = &all,
                                 .item_size = sizeof(struct download),
                                 .open = open_download,
                                 .piece = fetch_piece,
                                 .close = close_download};
    struct error later;
    uint64_t bytes = 0;

    if (plan->files.count == 0)
        return 0;
    if (partial_folder_open(&all.partials, plan->folder, plan->partial_folder, transfer->options.jobs, err) <
            0 ||
        sync_queue_start(publish_batch, &all, &all.queue, err) < 0)
        return err->code;
    for (size_t i = 0; i < plan->files.count; i++)
        bytes += plan->files.items[i].object->size;
    progress_begin(transfer, plan->verb, plan->files.count, bytes);
    int code = parallel_run(transfer, &work, err);
    if (sync_queue_finish(all.queue, code < 0 ? &later : err) < 0)
        code = err->code;
    progress_end(transfer);
    return code < 0 ? code : sync_names(plan, err);
}
