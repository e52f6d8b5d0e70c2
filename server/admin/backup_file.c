#include "server/admin/backup_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tarn/backup.h"
#include "tarn/base/bytes.h"

#define FORMAT_VERSION 1
#define HEAD_FORMAT "TBKH"
#define CATALOG_FORMAT "TBKC"
#define RECORD_FORMAT "TBKR"
#define PAGE_FORMAT "TBKP"
#define ENDING_FORMAT "TBKE"
#define FRAME_BYTES_MAX (16 * MIB)
#define CATALOG_FRAME_BYTES MIB

enum {
    RECORD_BUCKET = 1,
    RECORD_KIND = 2,
    RECORD_NAME = 3,
    RECORD_VALUE = 4,
    RECORD_USAGE = 5,
    RECORD_EAGER_PAGE = 6,
    RECORD_PAGE_COUNT = 7,
    RECORD_WRITTEN = 8,
    RECORD_CHANGED = 9,
    RECORD_ERA = 10,
};

enum {
    PAGE_ID = 1,
    PAGE_BYTES = 2,
};

enum {
    CATALOG_BYTES = 1,
};

enum {
    ENDING_LEVEL_1_CATALOG = 1,
    ENDING_OWN_SECRET = 2,
    ENDING_RECORDS = 3,
    ENDING_MADE = 4,
    ENDING_CATALOG_OFFSET = 5,
};

void backup_file_release(struct backup_file *file)
{
    if (file->stream)
        (void)fclose(file->stream);
    arena_release(&file->arena);
}

static int open_stream(struct backup_file *file, const char *path, int flags, uint64_t *size,
                       struct error *err)
{
    int fd = open(path, flags | O_CLOEXEC | O_NONBLOCK, 0600);
    struct stat status;

    if (fd < 0)
        return error_set_errno(err, errno, "cannot open '%s'", path);
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        !(file->stream = fdopen(fd, flags == O_RDONLY ? "rb" : "a+b"))) {
        close(fd);
        return error_set(err, ERR_INVALID, "'%s' is not a plain file", path);
    }
    *size = (uint64_t)status.st_size;
    return 0;
}

/* ---- Frames ----
 * Each is bound to its offset, so none can be moved, repeated or left out. */

static int damaged(const struct backup_file *file, struct error *err)
{
    return error_set(err, ERR_CORRUPT, "'%s' is no backup, or is damaged or cut short, near byte %" PRIu64,
                     file->path, file->offset);
}

static int read_bytes(struct backup_file *file, uint8_t *out, size_t size, struct error *err)
{
    if (fread(out, 1, size, file->stream) != size)
        return ferror(file->stream) ? error_set_errno(err, errno, "cannot read '%s'", file->path)
                                    : damaged(file, err);
    file->offset += size;
    return 0;
}

static int seek(struct backup_file *file, uint64_t offset, struct error *err)
{
    if (offset > INT64_MAX || fseeko(file->stream, (off_t)offset, SEEK_SET) != 0)
        return damaged(file, err);
    file->offset = offset;
    return 0;
}

/* Gives what the frame seals, still unchecked. */
static int read_sealed(struct backup_file *file, struct arena *arena, struct slice *out, struct error *err)
{
    uint8_t head[4], offset[8];

    store_le64(offset, file->offset);
    if (read_bytes(file, head, sizeof head, err) < 0)
        return err->code;
    size_t size = load_le32(head);
    if (size > FRAME_BYTES_MAX)
        return damaged(file, err);
    uint8_t *bytes = arena_zeroed(arena, size + 1, 1);
    if (read_bytes(file, bytes, size, err) < 0)
        return err->code;
    *out = slice_of(bytes, size);
    if (file->encrypted && !sealing_open(&file->keys, slice_of(offset, sizeof offset), *out, arena, out))
        return damaged(file, err);
    return 0;
}

static int read_frame(struct backup_file *file, const char *format, struct arena *arena,
                      struct field_reader *in, struct error *err)
{
    struct slice sealed = {0}, message;

    if (read_sealed(file, arena, &sealed, err) < 0)
        return err->code;
    if (field_unseal(sealed, format, FORMAT_VERSION, &message, err) < 0)
        return err->code == ERR_CORRUPT ? damaged(file, err) : err->code;
    *in = field_read(message);
    return 0;
}

/* Finds the key, and stops at the first record. A file of level 1 begins with that. */
static int read_head(struct backup_file *file, struct error *err)
{
    struct slice sealed = {0}, wrapped;

    if (seek(file, 0, err) < 0 || read_sealed(file, &file->arena, &sealed, err) < 0)
        return err->code;
    if (field_unseal(sealed, HEAD_FORMAT, FORMAT_VERSION, &wrapped, err) < 0)
        return err->code == ERR_CORRUPT ? seek(file, 0, err) : err->code;
    if (backup_key_unwrap(&file->secrets, wrapped, &file->keys, err) < 0)
        return error_wrap(err, "cannot open '%s'", file->path);
    file->encrypted = true;
    return 0;
}

/* ---- Writing ---- */

static const char *partial_path(struct backup_file *file)
{
    return arena_printf(&file->arena, "%s.partial", file->path);
}

static int write_bytes(struct backup_file *file, struct slice bytes, struct error *err)
{
    if (fwrite(bytes.data, 1, bytes.size, file->stream) != bytes.size)
        return error_set_errno(err, errno, "cannot write '%s'", partial_path(file));
    file->offset += bytes.size;
    return 0;
}

/* Empties `message`. */
static int write_frame(struct backup_file *file, const char *format, struct buffer *message,
                       struct error *err)
{
    SCOPED(buffer) sealed = {0};
    SCOPED(buffer) frame = {0};
    uint8_t offset[8];
    size_t mark = field_begin_sealed(&sealed, format, FORMAT_VERSION);

    buffer_add(&sealed, buffer_slice(message));
    field_end_sealed(&sealed, mark);
    message->size = 0;
    store_le64(offset, file->offset);
    buffer_extend(&frame, 4);
    if (file->encrypted)
        sealing_close(&file->keys, slice_of(offset, sizeof offset), buffer_slice(&sealed), &frame);
    else
        buffer_add(&frame, buffer_slice(&sealed));
    store_le32(frame.data, (uint32_t)(frame.size - 4));
    return write_bytes(file, buffer_slice(&frame), err);
}

static int write_head(struct backup_file *file, struct error *err)
{
    SCOPED(buffer) wrapped = {0};

    file->keys = backup_key_new(&file->secrets, &wrapped);
    int code = write_frame(file, HEAD_FORMAT, &wrapped, err);
    file->encrypted = true;
    return code;
}

int backup_file_append_at(struct backup_file *file, const char *path, uint64_t offset, struct error *err)
{
    int flags = O_RDWR | O_APPEND | O_NOFOLLOW | (offset == 0 ? O_CREAT | O_EXCL : 0);
    uint64_t size = 0;

    file->path = path;
    if (access(path, F_OK) == 0)
        return error_set(err, ERR_EXISTS, "'%s' exists already: give a new name", path);
    if (open_stream(file, partial_path(file), flags, &size, err) < 0)
        return err->code;
    if (offset == 0)
        return write_head(file, err);
    if (read_head(file, err) < 0)
        return err->code;
    if (size != offset || !file->encrypted)
        return error_set(err, ERR_CONFLICT, "'%s' was changed meanwhile: remove it, and begin again",
                         partial_path(file));
    return seek(file, offset, err);
}

int backup_file_write(struct backup_file *file, const struct saved_record *saved, struct error *err)
{
    const struct record *record = &saved->record;
    SCOPED(buffer) message = {0};

    field_put_uint(&message, RECORD_BUCKET, saved->key.bucket);
    field_put_uint(&message, RECORD_KIND, saved->key.kind);
    field_put_bytes(&message, RECORD_NAME, saved->key.name);
    field_put_bytes(&message, RECORD_VALUE, record->value);
    size_t mark = field_begin_nested(&message, RECORD_USAGE);
    for (size_t i = 0; i < USAGE_COUNTERS; i++)
        varint_put(&message, record->usage.of[i]);
    field_end_nested(&message, mark);
    field_put_nonzero(&message, RECORD_EAGER_PAGE, record->eager_page);
    field_put_nonzero(&message, RECORD_PAGE_COUNT, record->page_count);
    field_put_nonzero(&message, RECORD_WRITTEN, record->written_us);
    field_put_nonzero(&message, RECORD_CHANGED, record->changed_us);
    field_put_nonzero(&message, RECORD_ERA, record->era);
    if (write_frame(file, RECORD_FORMAT, &message, err) < 0)
        return err->code;
    for (size_t i = 0; i < record->page_count; i++) {
        field_put_uint(&message, PAGE_ID, saved->pages[i].id);
        field_put_bytes(&message, PAGE_BYTES, saved->pages[i].bytes);
        if (write_frame(file, PAGE_FORMAT, &message, err) < 0)
            return err->code;
    }
    return 0;
}

int backup_file_flush(struct backup_file *file, struct error *err)
{
    if (fflush(file->stream) != 0 || fsync(fileno(file->stream)) < 0)
        return error_set_errno(err, errno, "cannot write '%s'", partial_path(file));
    return 0;
}

static int sync_folder(struct backup_file *file, struct error *err)
{
    const char *slash = strrchr(file->path, '/');
    const char *folder = arena_string(&file->arena, slice_of(file->path, (size_t)(slash - file->path) + 1));
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int code = fd < 0 || fsync(fd) < 0 ? error_set_errno(err, errno, "cannot sync '%s'", folder) : 0;

    if (fd >= 0)
        close(fd);
    return code;
}

int backup_file_finish(struct backup_file *file, struct slice catalog, const struct backup_ending *ending,
                       struct error *err)
{
    SCOPED(buffer) message = {0};
    uint64_t catalog_offset = file->offset;
    uint8_t offset[8];

    for (size_t at = 0; at < catalog.size; at += CATALOG_FRAME_BYTES) {
        field_put_bytes(&message, CATALOG_BYTES,
                        slice_of(catalog.data + at, MIN(catalog.size - at, CATALOG_FRAME_BYTES)));
        if (write_frame(file, CATALOG_FORMAT, &message, err) < 0)
            return err->code;
    }
    store_le64(offset, file->offset);
    field_put_uint(&message, ENDING_CATALOG_OFFSET, catalog_offset);
    field_put_nonempty(&message, ENDING_OWN_SECRET, ending->own_secret);
    field_put_uint(&message, ENDING_RECORDS, ending->records);
    field_put_uint(&message, ENDING_MADE, (uint64_t)ending->made_ms);
    if (write_frame(file, ENDING_FORMAT, &message, err) < 0 ||
        write_bytes(file, slice_of(offset, sizeof offset), err) < 0 || backup_file_flush(file, err) < 0)
        return err->code;
    if (rename(partial_path(file), file->path) < 0)
        return error_set_errno(err, errno, "cannot rename '%s'", partial_path(file));
    return sync_folder(file, err);
}

/* ---- Reading ---- */

static int finish_frame(const struct backup_file *file, const struct field_reader *in, bool understood,
                        struct error *err)
{
    if (!understood)
        return error_set(err, ERR_UNSUPPORTED, "'%s' was written by a newer tarn", file->path);
    return in->damaged ? damaged(file, err) : 0;
}

static int read_ending(struct backup_file *file, uint64_t size, struct backup_ending *out, struct error *err)
{
    struct field_reader in = {0};
    uint8_t offset[8];
    bool understood = true;

    if (seek(file, size - MIN(size, sizeof offset), err) < 0 ||
        read_bytes(file, offset, sizeof offset, err) < 0)
        return err->code;
    *out = (struct backup_ending){.offset = load_le64(offset), .catalog_end = load_le64(offset)};
    if (seek(file, MIN(out->offset, size), err) < 0 ||
        read_frame(file, ENDING_FORMAT, &file->arena, &in, err) < 0)
        return err->code;
    while (field_next(&in)) {
        if (in.number == ENDING_LEVEL_1_CATALOG)
            out->level_1_catalog = field_bytes(&in);
        else if (in.number == ENDING_CATALOG_OFFSET)
            out->offset = field_at_most(&in, out->catalog_end);
        else if (in.number == ENDING_OWN_SECRET)
            out->own_secret = field_bytes(&in);
        else if (in.number == ENDING_RECORDS)
            out->records = field_u64(&in);
        else if (in.number == ENDING_MADE)
            out->made_ms = (int64_t)field_at_most(&in, INT64_MAX);
        else
            understood &= !in.critical;
    }
    in.damaged |= out->level_1_catalog.size == 0 && out->offset == out->catalog_end;
    return finish_frame(file, &in, understood, err);
}

int backup_file_read_at(struct backup_file *file, const char *path, uint64_t offset,
                        struct backup_ending *ending, struct error *err)
{
    uint64_t size = 0;

    file->path = path;
    if (open_stream(file, path, O_RDONLY, &size, err) < 0 || read_head(file, err) < 0)
        return err->code;
    uint64_t first = file->offset;
    return read_ending(file, size, ending, err) < 0 ? err->code : seek(file, MAX(offset, first), err);
}

static int read_page(struct backup_file *file, struct arena *arena, struct page *out, struct error *err)
{
    struct field_reader in = {0};
    bool understood = true;

    if (read_frame(file, PAGE_FORMAT, arena, &in, err) < 0)
        return err->code;
    while (field_next(&in)) {
        if (in.number == PAGE_ID)
            out->id = field_u64(&in);
        else if (in.number == PAGE_BYTES)
            out->bytes = field_bytes(&in);
        else
            understood &= !in.critical;
    }
    return finish_frame(file, &in, understood, err);
}

/* False for a critical field that this version does not know. */
static bool take_record_field(struct field_reader *in, struct saved_record *out)
{
    struct slice packed;

    switch (in->number) {
    case RECORD_BUCKET:
        out->key.bucket = field_u64(in);
        return true;
    case RECORD_KIND:
        out->key.kind = (enum record_kind)field_at_most(in, RECORD_PART);
        return true;
    case RECORD_NAME:
        out->key.name = field_bytes(in);
        return true;
    case RECORD_VALUE:
        out->record.value = field_bytes(in);
        return true;
    case RECORD_USAGE:
        packed = field_bytes(in);
        for (size_t i = 0; i < USAGE_COUNTERS && packed.size > 0; i++)
            in->damaged |= !varint_take(&packed, &out->record.usage.of[i]);
        return true;
    case RECORD_EAGER_PAGE:
        out->record.eager_page = field_u64(in);
        return true;
    case RECORD_CHANGED:
        out->record.changed_us = field_u64(in);
        return true;
    case RECORD_ERA:
        out->record.era = field_u64(in);
        return true;
    case RECORD_WRITTEN:
        out->record.written_us = field_u64(in);
        return true;
    case RECORD_PAGE_COUNT:
        out->record.page_count = field_at_most(in, RECORD_PAGES_MAX);
        return true;
    default:
        return !in->critical;
    }
}

int backup_file_read(struct backup_file *file, const struct backup_ending *ending, struct arena *arena,
                     struct saved_record *out, struct error *err)
{
    struct field_reader in = {0};
    bool understood = true;

    *out = (struct saved_record){.record.exists = true};
    if (read_frame(file, RECORD_FORMAT, arena, &in, err) < 0)
        return err->code;
    while (field_next(&in))
        understood &= take_record_field(&in, out);
    if (finish_frame(file, &in, understood, err) < 0)
        return err->code;
    uint64_t *ids = ARENA_ARRAY(arena, uint64_t, out->record.page_count + 1);
    out->pages = ARENA_ARRAY(arena, struct page, out->record.page_count + 1);
    out->record.page_ids = ids;
    for (size_t i = 0; i < out->record.page_count; i++) {
        if (read_page(file, arena, &out->pages[i], err) < 0)
            return err->code;
        ids[i] = out->pages[i].id;
    }
    return file->offset > ending->offset ? damaged(file, err) : 0;
}

int backup_file_read_catalog(struct backup_file *file, const struct backup_ending *ending, struct buffer *out,
                             struct error *err)
{
    uint64_t offset = file->offset;

    buffer_add(out, ending->level_1_catalog);
    if (seek(file, ending->offset, err) < 0)
        return err->code;
    while (file->offset < ending->catalog_end) {
        SCOPED(arena) arena = {0};
        struct field_reader in = {0};

        if (read_frame(file, CATALOG_FORMAT, &arena, &in, err) < 0)
            return err->code;
        if (!field_next(&in) || in.number != CATALOG_BYTES)
            return damaged(file, err);
        buffer_add(out, field_bytes(&in));
    }
    return seek(file, offset, err);
}

static int read_catalog(const char *path, const struct backup_secrets *secrets,
                        struct cluster_options *options, struct arena *arena, struct error *err)
{
    SCOPED(backup_file) file = {.secrets = *secrets};
    SCOPED(buffer) bundle = {0};
    struct backup_ending ending = {0};

    if (backup_file_read_at(&file, path, 0, &ending, err) < 0 ||
        backup_file_read_catalog(&file, &ending, &bundle, err) < 0)
        return err->code;
    options->restored_catalog = arena_copy(arena, buffer_slice(&bundle));
    options->restored_secret = arena_copy(arena, ending.own_secret);
    return 0;
}

int backup_read_catalog(const char *path, struct slice root_secret, struct cluster_options *options,
                        struct arena *arena, struct error *err)
{
    struct backup_secrets given = {
        .of = {[BACKUP_CLUSTER_SECRET] = options->secret, [BACKUP_ROOT_SECRET] = root_secret}};
    int code = read_catalog(path, &given, options, arena, err);

    for (size_t i = 0; code == ERR_DENIED && i < options->drive_count; i++) {
        struct backup_secrets found = {.of[BACKUP_DRIVE_KEY] =
                                           backup_drive_key_load(options->drive_paths[i], arena)};

        code = read_catalog(path, &found, options, arena, err);
    }
    return code;
}
