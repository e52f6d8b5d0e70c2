#include "server/s3/batch/tar.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define OCTAL_MAX 077777777777ULL /* in a field of 12 bytes */

struct ustar {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
    char magic[6], version[2], user[32], group[32], major[8], minor[8], prefix[155], unused[12];
};
_Static_assert(sizeof(struct ustar) == TAR_BLOCK_BYTES, "a header is one block");

/* The last byte is NUL. */
static void put_octal(char *field, size_t size, uint64_t value)
{
    field[--size] = '\0';
    for (; size-- > 0; value >>= 3)
        field[size] = (char)('0' + (value & 7));
}

static void add_block(struct buffer *out, struct slice prefix, struct slice name, char type, uint64_t size,
                      int64_t modified_s)
{
    struct ustar header = {.mode = "0000644",
                           .uid = "0000000",
                           .gid = "0000000",
                           .type = type,
                           .magic = "ustar",
                           .version = {'0', '0'}};
    const uint8_t *bytes = (const uint8_t *)&header;
    unsigned sum = 0;

    if (type == '5')
        strcpy(header.mode, "0000755");
    memcpy(header.prefix, prefix.data, prefix.size);
    memcpy(header.name, name.data, name.size);
    put_octal(header.size, sizeof header.size, size);
    put_octal(header.mtime, sizeof header.mtime, MIN((uint64_t)MAX(modified_s, 0), OCTAL_MAX));
    memset(header.checksum, ' ', sizeof header.checksum);
    for (size_t i = 0; i < sizeof header; i++)
        sum += bytes[i];
    put_octal(header.checksum, sizeof header.checksum - 1, sum);
    buffer_add(out, slice_of(&header, sizeof header));
}

/* A record starts with its own length, the digits of which count too. */
static void add_record(struct buffer *records, const char *keyword, struct slice value)
{
    size_t rest = strlen(keyword) + value.size + strlen(" =\n"), length = rest;

    while (length != rest + (size_t)snprintf(NULL, 0, "%zu", length))
        length++;
    buffer_printf(records, "%zu %s=%.*s\n", length, keyword, SLICE_ARGS(value));
}

static void add_number_record(struct buffer *records, const char *keyword, uint64_t number)
{
    char text[24];

    (void)snprintf(text, sizeof text, "%" PRIu64, number);
    add_record(records, keyword, slice_from(text));
}

/* ustar cuts a long name in two at a slash. False if that cannot make it fit. */
static bool split_name(struct slice path, struct slice *prefix, struct slice *name)
{
    struct ustar fields;

    *prefix = SLICE("");
    *name = path;
    if (path.size <= sizeof fields.name)
        return true;
    for (size_t at = MAX(path.size - sizeof fields.name - 1, 1);
         at <= sizeof fields.prefix && at + 1 < path.size; at++)
        if (path.data[at] == '/') {
            *prefix = slice_take(path, at);
            *name = slice_skip(path, at + 1);
            return true;
        }
    /* For a tar that knows no pax. The end of the name tells an error. */
    *name = slice_skip(path, path.size - sizeof fields.name);
    return false;
}

void tar_add_header(struct buffer *out, const struct tar_entry *entry)
{
    SCOPED(buffer) path = {0};
    SCOPED(buffer) records = {0};
    struct slice prefix, name;

    buffer_add(&path, entry->key);
    if (entry->member.size > 0)
        buffer_printf(&path, "/%.*s", SLICE_ARGS(entry->member));
    if (entry->error_status != 0) {
        buffer_add_string(&path, ".tarn-error");
        add_number_record(&records, "TARN.status", entry->error_status);
        add_record(&records, "TARN.code", slice_from(entry->error_code));
    } else if (entry->size > 0 && slice_ends_with(buffer_slice(&path), SLICE("/"))) {
        /* GNU tar would make a folder, and read the bytes as further headers. */
        buffer_add_string(&path, ".tarn-data");
    }
    if (!split_name(buffer_slice(&path), &prefix, &name))
        add_record(&records, "path", buffer_slice(&path));
    if (entry->size > OCTAL_MAX)
        add_number_record(&records, "size", entry->size);
    if (records.size > 0) {
        size_t padding = tar_padding(records.size);

        add_block(out, SLICE(""), SLICE("PaxHeader"), 'x', records.size, entry->modified_s);
        buffer_add(out, buffer_slice(&records));
        memset(buffer_extend(out, padding), 0, padding);
    }
    add_block(out, prefix, name, slice_ends_with(name, SLICE("/")) ? '5' : '0',
              entry->size > OCTAL_MAX ? 0 : entry->size, entry->modified_s);
}

/* Shards are in GNU's format, where a long name lies in blocks of its own, right before the header. */
size_t tar_member_header_bytes(struct slice path)
{
    struct ustar fields;

    return TAR_BLOCK_BYTES +
           (path.size > sizeof fields.name ? path.size + 1 + tar_padding(path.size + 1) : 0);
}

/* GNU's format has a large number in base 256, and says so in the first bit. */
static uint64_t size_of(const struct ustar *header)
{
    const uint8_t *field = (const uint8_t *)header->size;
    uint64_t size = 0;

    for (size_t i = 0; i < sizeof header->size; i++)
        if (field[0] & 0x80)
            size = size << 8 | field[i];
        else if (field[i] >= '0' && field[i] <= '7')
            size = size << 3 | (field[i] & 7U);
    return size;
}

bool tar_is_member_header(struct slice header, struct slice path, uint64_t size)
{
    struct ustar fields;

    memcpy(&fields, header.data + header.size - sizeof fields, sizeof fields);
    return slice_starts_with(header, path) &&
           (path.size == sizeof fields.name || header.data[path.size] == 0) &&
           memcmp(fields.magic, "ustar", strlen("ustar")) == 0 && fields.type == '0' &&
           size_of(&fields) == size;
}
