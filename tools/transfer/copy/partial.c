#include "tools/transfer/copy/partial.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tarn/base/text.h"
#include "tools/transfer/copy/lock.h"
#include "tools/transfer/copy/parallel.h"

/* A multiple of every page and block size. */
#define ALIGNMENT_BYTES (64 * KIB)
#define HUGE_PAGE_BYTES (2 * MIB)
#define DIRECT_FILE_BYTES_MIN (4 * MIB)
#define DIRECT_WRITE_BYTES MIB
/* libcurl hands over 16 KiB at a time; file systems prefer more. */
#define CACHED_WRITE_BYTES (128 * KIB)
#define WRITE_BACK_BYTES (2 * MIB)

static uint64_t round_up(uint64_t number, uint64_t step)
{
    return (number + step - 1) / step * step;
}

struct partial_name partial_name_of(struct slice path)
{
    SCOPED(buffer) hex = {0};
    struct checksum hash = digest_of(CHECKSUM_SHA256, path);
    struct partial_name name = {0};

    text_add_hex(&hex, checksum_slice(&hash));
    memcpy(name.text, hex.data, sizeof name.text - 1);
    return name;
}

int partial_folder_open(struct partial_folder *partials, const struct descriptor *folder, const char *path,
                        size_t jobs, struct error *err)
{
    SCOPED(arena) arena = {0};

    if (folder_open_parent(folder, arena_printf(&arena, "%s/", path), true, &partials->folder, err) < 0)
        return err->code;
    partials->medium = folder_medium(&partials->folder);
    partials->buffer_count = jobs;
    return 0;
}

void partial_folder_release(struct partial_folder *partials)
{
    descriptor_release(&partials->folder);
    free(partials->buffers);
}

/* Huge pages let each write reach the device in one segment. */
static uint8_t *take_buffer(struct partial_folder *partials)
{
    LOCK_SCOPE(&partials->lock);
    size_t index = 0;

    if (!partials->buffers) {
        size_t size = round_up(partials->buffer_count * DIRECT_WRITE_BYTES, HUGE_PAGE_BYTES);

        partials->buffers = memory_resize(NULL, size + HUGE_PAGE_BYTES, 1);
        partials->first_buffer =
            partials->buffers + (HUGE_PAGE_BYTES - (uintptr_t)partials->buffers % HUGE_PAGE_BYTES);
        (void)madvise(partials->first_buffer, size, MADV_HUGEPAGE);
    }
    while (partials->is_taken[index])
        index++;
    partials->is_taken[index] = true;
    return partials->first_buffer + index * DIRECT_WRITE_BYTES;
}

static void return_buffer(struct partial_folder *partials, const uint8_t *buffer)
{
    LOCK_SCOPE(&partials->lock);

    partials->is_taken[(size_t)(buffer - partials->first_buffer) / DIRECT_WRITE_BYTES] = false;
}

int partial_lock(struct partial *partial, struct transfer *transfer, struct partial_folder *partials,
                 const char *path, struct error *err)
{
    *partial = (struct partial){partials, partial_name_of(slice_from(path)), .file.path = path};
    return lock_file(transfer, &partials->folder, partial->name.text, &partial->file.descriptor, err);
}

static uint64_t stamp_offset(const struct partial *partial, size_t piece)
{
    return round_up(partial->size, ALIGNMENT_BYTES) + piece * sizeof *partial->stamps;
}

/* A file that has its blocks already lets its threads write at once, and cannot run out of room later. */
static int lay_out(struct partial *partial, bool is_read_back, struct error *err)
{
    int fd = partial->file.descriptor.fd;
    off_t length = (off_t)stamp_offset(partial, partial->piece_count > 1 ? partial->piece_count : 0);
    bool is_allocated = partial->partials->medium == MEDIUM_LOCAL_DISK &&
                        partial->size >= DIRECT_FILE_BYTES_MIN && fallocate(fd, 0, 0, length) == 0;

    if (!is_allocated && partial->piece_count > 1 && ftruncate(fd, length) < 0)
        return local_failure(err, "make room for", partial->file.path);
    /* An allocation that failed may still have made the file longer. */
    partial->is_too_long = partial->piece_count > 1 || partial->size >= DIRECT_FILE_BYTES_MIN;
    if (is_allocated && !is_read_back && partial->piece_bytes % ALIGNMENT_BYTES == 0)
        descriptor_take(&partial->direct, openat(partial->partials->folder.fd, partial->name.text,
                                                 O_WRONLY | O_DIRECT | O_NOFOLLOW | O_CLOEXEC));
    return 0;
}

int partial_prepare(struct partial *partial, uint64_t size, uint64_t piece_bytes, bool is_read_back,
                    struct error *err)
{
    struct client_source source = open_file_source(&partial->file, 0, 0);
    struct file_state state;

    partial->size = size;
    partial->piece_bytes = piece_bytes;
    partial->piece_count = pieces_in(size, piece_bytes);
    partial->stamps = NEW_ARRAY(uint64_t, partial->piece_count);
    if (file_state_at(partial->file.descriptor.fd, "", false, &state, err) < 0)
        return err->code;
    if (partial->piece_count > 1 && state.size == stamp_offset(partial, partial->piece_count)) {
        partial->is_too_long = true;
        return source.read(source.context, stamp_offset(partial, 0), partial->stamps,
                           partial->piece_count * sizeof *partial->stamps, err);
    }
    if (state.size > 0 && ftruncate(partial->file.descriptor.fd, 0) < 0)
        return local_failure(err, "make room for", partial->file.path);
    return lay_out(partial, is_read_back, err);
}

int partial_write_stamp(struct partial *partial, size_t piece, uint64_t stamp, struct error *err)
{
    return file_write_at(partial->file.descriptor.fd, stamp_offset(partial, piece),
                         slice_of(&stamp, sizeof stamp), partial->file.path, err);
}

int partial_trim(struct partial *partial, struct error *err)
{
    int fd = partial->file.descriptor.fd;

    descriptor_release(&partial->direct);
    /* The stamps stay through the first sync, which is the long one. */
    if (partial->piece_count > 1 && fdatasync(fd) < 0)
        return local_failure(err, "sync", partial->file.path);
    if (partial->is_too_long && ftruncate(fd, (off_t)partial->size) < 0)
        return local_failure(err, "trim", partial->file.path);
    return 0;
}

void partial_release(struct partial *partial)
{
    descriptor_release(&partial->direct);
    open_file_release(&partial->file);
    free(partial->stamps);
    partial->stamps = NULL;
}

struct piece_writer piece_writer_at(struct partial *partial, size_t piece)
{
    struct piece_writer writer = {partial, piece * partial->piece_bytes, .capacity = DIRECT_WRITE_BYTES};

    if (partial->direct.is_open) {
        writer.pending = take_buffer(partial->partials);
    } else {
        writer.capacity = MAX(MIN(partial->size, CACHED_WRITE_BYTES), 1);
        writer.pending = memory_resize(NULL, writer.capacity, 1);
    }
    return writer;
}

/* Local file systems take one write to a file at a time, and the others spin in the kernel. Here they sleep.
 */
static int write_cached(struct partial *partial, uint64_t offset, struct slice bytes, struct error *err)
{
    bool takes_turns = partial->partials->medium != MEDIUM_OTHER;
    int fd = partial->file.descriptor.fd;
    uint64_t boundary = (offset + bytes.size) / WRITE_BACK_BYTES * WRITE_BACK_BYTES;

    if (takes_turns)
        mutex_lock(&partial->turn);
    int code = file_write_at(fd, offset, bytes, partial->file.path, err);
    if (takes_turns)
        mutex_unlock(&partial->turn);
    /* Only a hint, so that the disk works while the network does, and the last sync is short. */
    if (code == 0 && boundary > offset)
        (void)sync_file_range(fd, (off_t)(boundary - WRITE_BACK_BYTES), WRITE_BACK_BYTES,
                              SYNC_FILE_RANGE_WRITE);
    return code;
}

/* Only the file's last write needs the padding, which is trimmed later. */
static int write_direct(const struct piece_writer *writer, struct error *err)
{
    size_t padded = round_up(writer->pending_bytes, ALIGNMENT_BYTES);

    memset(writer->pending + writer->pending_bytes, 0, padded - writer->pending_bytes);
    return file_write_at(writer->partial->direct.fd, writer->offset, slice_of(writer->pending, padded),
                         writer->partial->file.path, err);
}

int piece_writer_flush(struct piece_writer *writer, struct error *err)
{
    struct slice bytes = slice_of(writer->pending, writer->pending_bytes);

    if ((writer->partial->direct.is_open ? write_direct(writer, err)
                                         : write_cached(writer->partial, writer->offset, bytes, err)) < 0)
        return err->code;
    writer->offset += bytes.size;
    writer->pending_bytes = 0;
    return 0;
}

int piece_writer_add(struct piece_writer *writer, struct slice bytes, struct error *err)
{
    while (bytes.size > 0) {
        size_t step = MIN(bytes.size, writer->capacity - writer->pending_bytes);

        memcpy(writer->pending + writer->pending_bytes, bytes.data, step);
        writer->pending_bytes += step;
        bytes = slice_skip(bytes, step);
        if (writer->pending_bytes == writer->capacity && piece_writer_flush(writer, err) < 0)
            return err->code;
    }
    return 0;
}

void piece_writer_release(struct piece_writer *writer)
{
    if (writer->partial && writer->partial->direct.is_open)
        return_buffer(writer->partial->partials, writer->pending);
    else
        free(writer->pending);
}
