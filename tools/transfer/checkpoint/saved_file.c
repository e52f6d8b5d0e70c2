#include "tools/transfer/checkpoint/saved_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tarn/base/json.h"

#define READ_BYTES (256 * 1024)
#define ZIP_END_BYTES 22
#define ZIP_COMMENT_BYTES_MAX 65535
#define SAFETENSORS_HEADER_BYTES_MAX 100000000 /* the format's own limit */

static uint64_t little_endian(struct slice bytes, size_t count)
{
    uint64_t value = 0;

    for (size_t i = MIN(count, bytes.size); i > 0; i--)
        value = value << 8 | bytes.data[i - 1];
    return value;
}

static int open_saved(int folder_fd, const char *path, struct open_file *out, struct error *err)
{
    out->path = path;
    if (descriptor_take(&out->descriptor, openat(folder_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)))
        return 0;
    return errno == ENOENT || errno == ENOTDIR ? 0 : local_failure(err, "open", path);
}

/* Appends fewer bytes where the file ends. */
static int add_range(const struct open_file *file, uint64_t offset, size_t size, struct buffer *out,
                     struct error *err)
{
    for (size_t done = 0; file->descriptor.is_open && done < size;) {
        size_t wanted = MIN(size - done, READ_BYTES);
        ssize_t count =
            pread(file->descriptor.fd, buffer_reserve(out, wanted), wanted, (off_t)(offset + done));

        if (count < 0 && errno != EINTR)
            return local_failure(err, "read", file->path);
        if (count == 0)
            break;
        out->size += (size_t)MAX(count, 0);
        done += (size_t)MAX(count, 0);
    }
    return 0;
}

int saved_file_read(int folder_fd, const char *path, size_t bytes_max, const char *last_word,
                    struct buffer *out, struct error *err)
{
    SCOPED(open_file) file = {0};
    const size_t start = out->size;
    bool was_found = false;

    if (open_saved(folder_fd, path, &file, err) < 0)
        return err->code;
    for (size_t done = 0, at; done < bytes_max; done += READ_BYTES) {
        if (add_range(&file, done, MIN(bytes_max - done, READ_BYTES), out, err) < 0)
            return err->code;
        if (was_found || out->size - start < done + READ_BYTES)
            break;
        was_found =
            last_word && slice_find(slice_skip(buffer_slice(out), start + done - MIN(done, READ_BYTES)),
                                    slice_from(last_word), &at);
    }
    return 0;
}

/* The record that ends the central directory is written last. Only its comment follows it. */
static bool ends_zip(struct slice tail)
{
    for (size_t comment = 0; comment + ZIP_END_BYTES <= tail.size; comment++) {
        struct slice record = slice_skip(tail, tail.size - comment - ZIP_END_BYTES);

        if (slice_starts_with(record, SLICE("PK\5\6")) && little_endian(slice_skip(record, 20), 2) == comment)
            return true;
    }
    return false;
}

/* Python writes NaN, which no JSON parser takes. An indented brace closes only an inner object. */
static bool ends_json(struct slice tail)
{
    tail = slice_trim(tail);
    return slice_ends_with(tail, SLICE("}")) && !slice_ends_with(tail, SLICE("  }"));
}

static int check_safetensors(const struct open_file *file, uint64_t header_bytes, uint64_t size,
                             struct error *err)
{
    SCOPED(buffer) text = {0};
    const char *name;
    json_t *tensor;
    json_int_t data_bytes = 0;

    if (add_range(file, 8, header_bytes, &text, err) < 0)
        return err->code;
    json_t *header = json_loadb((const char *)text.data, text.size, 0, NULL);
    if (!header)
        return SAVED_FILE_TORN;
    json_object_foreach(header, name, tensor) data_bytes =
        MAX(data_bytes, json_integer_value(json_array_get(json_object_get(tensor, "data_offsets"), 1)));
    json_decref(header);
    /* The writer may set the size first. What it has yet to write is then a hole. */
    bool ends_in_hole = lseek(file->descriptor.fd, (off_t)size - 1, SEEK_DATA) < 0 && errno == ENXIO;
    return size < 8 + header_bytes + (uint64_t)data_bytes || ends_in_hole ? SAVED_FILE_TORN
                                                                          : SAVED_FILE_WHOLE;
}

int saved_file_check_end(int folder_fd, const char *path, struct error *err)
{
    SCOPED(open_file) file = {0};
    SCOPED(buffer) first = {0};
    SCOPED(buffer) last = {0};
    struct file_state state;

    if (open_saved(folder_fd, path, &file, err) < 0 || add_range(&file, 0, 16, &first, err) < 0)
        return err->code;
    if (first.size == 0)
        return SAVED_FILE_TORN;
    if (file_state_at(file.descriptor.fd, "", true, &state, err) < 0)
        return err->code;
    struct slice head = buffer_slice(&first), name = slice_from(path);
    uint64_t header_bytes = little_endian(head, 8);
    bool is_zip = slice_starts_with(head, slice_take(SLICE("PK\3\4"), head.size));
    bool is_json = slice_ends_with(name, SLICE(".json")) && head.data[0] == '{';

    if (is_zip || is_json) {
        size_t count = MIN(state.size, ZIP_END_BYTES + ZIP_COMMENT_BYTES_MAX);

        if (add_range(&file, state.size - count, count, &last, err) < 0)
            return err->code;
        return (is_zip ? ends_zip : ends_json)(buffer_slice(&last)) ? SAVED_FILE_WHOLE : SAVED_FILE_TORN;
    }
    if (!slice_ends_with(name, SLICE(".safetensors")) || header_bytes > SAFETENSORS_HEADER_BYTES_MAX)
        return SAVED_FILE_OPAQUE;
    return check_safetensors(&file, header_bytes, state.size, err);
}

int64_t saved_file_pickled_value(struct slice pickle, const char *key)
{
    SCOPED(buffer) needle = {0};
    size_t at;

    /* The opcodes are those of protocol 2: BINUNICODE, then BINPUT or LONG_BINPUT, then the value. */
    buffer_add(&needle, slice_of((uint8_t[]){'X', (uint8_t)strlen(key), 0, 0, 0}, 5));
    buffer_add_string(&needle, key);
    if (!slice_find(pickle, buffer_slice(&needle), &at))
        return PICKLE_OTHER;
    struct slice rest = slice_skip(pickle, at + needle.size);
    rest = slice_skip(rest, slice_starts_with(rest, SLICE("q")) ? 2 : 5);
    switch (little_endian(rest, 1)) {
    case 'N':
        return PICKLE_NONE;
    case 0x88:
        return 1;
    case 0x89:
        return 0;
    case 'K':
        return (int64_t)little_endian(slice_skip(rest, 1), 1);
    case 'M':
        return (int64_t)little_endian(slice_skip(rest, 1), 2);
    default:
        return PICKLE_OTHER;
    }
}
