#include "server/transfer/download.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "server/transfer/jobs.h"
#include "server/transfer/proof.h"
#include "tarn/base/hash.h"
#include "tarn/base/text.h"

#define PIECE_BYTES (16 * MIB)
#define PIECES_MAX 100000
/* libcurl hands over 16 KiB at a time; file systems prefer more. */
#define WRITE_BYTES (256 * KIB)
#define WRITE_BACK_BYTES (2 * MIB)

struct downloads {
    struct transfer *transfer;
    struct download_plan *plan;
};

struct download {
    struct arena arena;
    const struct lake_object *object;
    struct client_object name;
    const char *partial_path;
    struct open_file file;
    bool is_locked, is_done;
    bool has_proof; /* else the one GET brings it */
    struct proof proof;
    uint64_t piece_bytes;
    size_t piece_count;
    struct checksum *sums;
    uint64_t *stamps; /* as an earlier run left them */
};

struct piece {
    struct transfer *transfer;
    struct download *download;
    struct client_info info;
    struct digest digest;
    struct buffer pending;
    uint64_t pending_offset;
};

static void piece_release(struct piece *piece)
{
    buffer_release(&piece->pending);
}

const char *download_partial_name(struct arena *arena, struct slice path)
{
    SCOPED(buffer) name = {0};
    struct checksum hash = digest_of(CHECKSUM_SHA256, path);

    text_add_hex(&name, slice_take(checksum_slice(&hash), 16));
    return arena_string(arena, buffer_slice(&name));
}

static size_t pieces_in(uint64_t size, uint64_t piece_bytes)
{
    return size > 0 ? (size - 1) / piece_bytes + 1 : 1;
}

/* Where the proof goes by parts, so do the pieces: then no byte is read twice. */
static int choose_pieces(struct client *client, struct download *download, struct checksum crc,
                         struct error *err)
{
    const struct lake_object *object = download->object;
    struct client_info info;
    uint64_t part_bytes = 0;

    download->piece_bytes = MAX(PIECE_BYTES, object->size / PIECES_MAX);
    download->proof.expected = crc;
    download->has_proof = crc.algorithm != CHECKSUM_NONE;
    if (!download->has_proof && object->size > PIECE_BYTES) {
        if (proof_head(client, download->name, object->etag, &info, err) < 0)
            return err->code;
        download->proof = proof_from(&info);
        download->has_proof = true;
    }
    if (download->proof.part_count > 0 && proof_part_size(client, download->name, 1, &part_bytes, err) < 0)
        return err->code;
    if (part_bytes > 0 && pieces_in(object->size, part_bytes) == download->proof.part_count)
        download->piece_bytes = part_bytes;
    download->piece_count = pieces_in(object->size, download->piece_bytes);
    return 0;
}

static int load_stamps(struct download *download, struct error *err)
{
    uint64_t size = download->object->size, stamp_bytes = download->piece_count * sizeof(uint64_t);
    struct client_source tail = open_file_source(&download->file, size, stamp_bytes);
    int fd = download->file.descriptor.fd;
    struct file_state state;

    download->sums = ARENA_ARRAY(&download->arena, struct checksum, download->piece_count);
    download->stamps = ARENA_ARRAY(&download->arena, uint64_t, download->piece_count);
    if (file_state_at(fd, "", false, &state, err) < 0)
        return err->code;
    if (download->piece_count > 1 && state.size == size + stamp_bytes)
        return tail.read(tail.context, size, download->stamps, stamp_bytes, err);
    if ((state.size > 0 && ftruncate(fd, 0) < 0) ||
        (download->piece_count > 1 && ftruncate(fd, (off_t)(size + stamp_bytes)) < 0))
        return local_failure(err, "make room for", download->file.path);
    return 0;
}

static int open_download(void *context, size_t index, void *item, struct error *err)
{
    const struct downloads *all = context;
    const struct download_plan *plan = all->plan;
    struct download *download = item;
    struct arena *arena = &download->arena;
    const struct lake_object *object = plan->files.items[index].object;

    download->object = object;
    download->file.path = (const char *)object->path.data;
    download->name = lake_name(arena, plan->source, download->file.path);
    download->partial_path =
        arena_printf(arena, "%s/%s", plan->partial_folder, download_partial_name(arena, object->path));
    if (folder_lock_file(all->transfer, plan->folder, download->partial_path, &download->file.descriptor,
                         err) < 0)
        return err->code;
    download->is_locked = true;
    int done = plan->is_done ? plan->is_done(plan->context, object, err) : 0;
    if (done != 0) {
        download->is_done = done > 0;
        return MIN(done, 0);
    }
    if (choose_pieces(all->transfer->client, download, plan->files.items[index].crc, err) < 0 ||
        load_stamps(download, err) < 0)
        return err->code;
    return (int)download->piece_count;
}

/* Ties a piece's bytes to their place in one version of the object. Never 0. */
static uint64_t stamp_of(const struct download *download, size_t index)
{
    uint64_t seed = hash_bytes(index * download->piece_bytes, slice_from(download->object->etag));

    return hash_bytes(seed, checksum_slice(&download->sums[index])) | 1;
}

/* Stamps need a checksum even if the proof can do nothing with those of pieces. */
static void start_digest(const struct download *download, struct digest *digest)
{
    enum checksum_algorithm algorithm = download->proof.expected.algorithm;
    bool serves_proof =
        checksum_is_crc(algorithm) || download->piece_count == MAX(download->proof.part_count, 1);

    digest_init(digest, algorithm != CHECKSUM_NONE && serves_proof ? algorithm : CHECKSUM_CRC64NVME);
}

static void take_proof(struct piece *piece)
{
    struct download *download = piece->download;

    if (download->has_proof)
        return;
    download->proof = proof_from(&piece->info);
    download->has_proof = true;
    start_digest(download, &piece->digest);
}

static int flush(struct piece *piece, struct error *err)
{
    const struct open_file *file = &piece->download->file;
    struct slice bytes = buffer_slice(&piece->pending);

    take_proof(piece);
    digest_add(&piece->digest, bytes);
    if (file_write_at(file->descriptor.fd, piece->pending_offset, bytes, file->path, err) < 0)
        return err->code;
    piece->pending_offset += bytes.size;
    piece->pending.size = 0;
    /* Only a hint, so that the disk works while the network does, and the last sync is short. */
    uint64_t boundary = piece->pending_offset / WRITE_BACK_BYTES * WRITE_BACK_BYTES;
    if (boundary > piece->pending_offset - bytes.size)
        (void)sync_file_range(file->descriptor.fd, (off_t)(boundary - WRITE_BACK_BYTES), WRITE_BACK_BYTES,
                              SYNC_FILE_RANGE_WRITE);
    return 0;
}

static int take_bytes(void *context, uint64_t offset, struct slice bytes, struct error *err)
{
    struct piece *piece = context;

    if (offset + bytes.size > piece->download->object->size)
        return error_set(err, ERR_PRECONDITION, "the object is longer than it was listed");
    piece->transfer->progress.moved_bytes += bytes.size;
    if (piece->pending.size + bytes.size > WRITE_BYTES && flush(piece, err) < 0)
        return err->code;
    buffer_add(&piece->pending, bytes);
    return 0;
}

/* Returns 1 if an earlier run left the piece in place. */
static int resume_piece(struct download *download, size_t index, uint64_t length, struct error *err)
{
    struct client_source source = open_file_source(&download->file, index * download->piece_bytes, length);
    struct digest digest;

    if (download->stamps[index] == 0)
        return 0;
    start_digest(download, &digest);
    if (client_source_digest(&source, &digest, err) < 0)
        return err->code;
    download->sums[index] = digest_result(&digest);
    return download->stamps[index] == stamp_of(download, index);
}

static int fetch_piece(void *context, void *item, size_t index, struct error *err)
{
    struct transfer *transfer = ((struct downloads *)context)->transfer;
    struct download *download = item;
    uint64_t size = download->object->size, offset = index * download->piece_bytes;
    uint64_t length = MIN(download->piece_bytes, size - offset);
    SCOPED(piece) piece = {.transfer = transfer, .download = download, .pending_offset = offset};
    struct client_get get = {
        download->name, offset, length < size ? length : 0, download->object->etag, {take_bytes, &piece}};
    int fd = download->file.descriptor.fd, resumed = resume_piece(download, index, length, err);

    if (resumed != 0) {
        transfer->progress.resumed_bytes += resumed > 0 ? length : 0;
        return MIN(resumed, 0);
    }
    start_digest(download, &piece.digest);
    buffer_reserve(&piece.pending, MIN(length, WRITE_BYTES));
    if (client_get(transfer->client, &get, &piece.info, err) < 0 || flush(&piece, err) < 0)
        return err->code;
    if (piece.pending_offset != offset + length)
        return error_set(err, ERR_PRECONDITION, "the object is shorter than it was listed");
    download->sums[index] = digest_result(&piece.digest);
    if (download->piece_count == 1)
        return 0;
    uint64_t stamp = stamp_of(download, index);
    return file_write_at(fd, size + index * sizeof stamp, slice_of(&stamp, sizeof stamp), download->file.path,
                         err);
}

static int verify(const struct downloads *all, struct download *download, struct error *err)
{
    const struct lake_object *object = download->object;
    struct client_source source = open_file_source(&download->file, 0, object->size);

    if (proof_follows_from(&download->proof, download->sums, download->piece_count, download->piece_bytes,
                           object->size))
        return 0;
    int verdict =
        proof_check(all->transfer->client, download->name, object->etag, &download->proof, &source, err);
    if (verdict == VERDICT_DIFFERENT)
        return error_set(err, ERR_CORRUPT, "the bytes that came do not match the %s checksum",
                         checksum_name(download->proof.expected.algorithm));
    all->plan->unverified += verdict == VERDICT_UNKNOWN;
    return MIN(verdict, 0);
}

static int finish(const struct downloads *all, struct download *download, struct error *err)
{
    int fd = download->file.descriptor.fd;
    struct file_state state;

    if (verify(all, download, err) < 0)
        return err->code;
    /* The stamps stay through the first sync, which is the long one. */
    if (download->piece_count > 1 && (fdatasync(fd) < 0 || ftruncate(fd, (off_t)download->object->size) < 0))
        return local_failure(err, "sync", download->file.path);
    if (fsync(fd) < 0)
        return local_failure(err, "sync", download->file.path);
    if (file_state_at(fd, "", false, &state, err) < 0)
        return err->code;
    return all->plan->publish(all->plan->context, download->object, download->partial_path, &state, err);
}

/* After a local error what was written is in doubt, and on a full disk it is in the way. */
static bool is_worth_resuming(const struct download *download, const struct error *outcome)
{
    return download->piece_count != 1 && (outcome->code == ERR_UNAVAILABLE ||
                                          outcome->code == ERR_CANCELLED || outcome->code == ERR_DENIED);
}

static int close_download(void *context, void *item, struct error *outcome)
{
    const struct downloads *all = context;
    const struct download_plan *plan = all->plan;
    struct download *download = item;
    struct error scratch = {0};
    int code = outcome->code;

    if (code == 0 && !download->is_done && (code = finish(all, download, &scratch)) < 0)
        *outcome = scratch;
    if (download->is_done)
        all->transfer->progress.resumed_bytes += download->object->size;
    all->transfer->progress.files += code == 0;
    if (download->is_locked && (download->is_done || (code < 0 && !is_worth_resuming(download, outcome))) &&
        folder_remove(plan->folder, download->partial_path, false, &scratch) < 0)
        transfer_note(all->transfer, "%s", scratch.message);
    open_file_release(&download->file);
    if (code < 0 && (!plan->failed || (code = plan->failed(plan->context, download->object, outcome)) < 0))
        error_wrap(outcome, "cannot fetch s3://%s/%.*s", download->name.bucket,
                   SLICE_ARGS(download->name.key));
    arena_release(&download->arena);
    return code;
}

static int sync_names(const struct download_plan *plan, struct error *err)
{
    SCOPED(map) synced = {0};

    for (size_t i = 0; i < plan->files.count; i++)
        if (folder_sync_names(plan->folder, (const char *)plan->files.items[i].object->path.data, &synced,
                              err) < 0 &&
            err->code != ERR_CONFLICT)
            return err->code;
    return 0;
}

int download_all(struct transfer *transfer, struct download_plan *plan, struct error *err)
{
    struct downloads all = {transfer, plan};
    struct transfer_job job = {plan->files.count, &all,        sizeof(struct download),
                               open_download,     fetch_piece, close_download};
    uint64_t bytes = 0;

    for (size_t i = 0; i < plan->files.count; i++)
        bytes += plan->files.items[i].object->size;
    progress_begin(transfer, plan->verb, plan->files.count, bytes);
    int code = jobs_run(transfer, &job, err);
    progress_end(transfer);
    return code < 0 ? code : sync_names(plan, err);
}
