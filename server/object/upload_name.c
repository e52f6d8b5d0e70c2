/* upload_name.c - upload = escaped key, 00 00, id;  part = upload, number (2 bytes, big-endian).
 * A zero byte in a key is escaped as 00 01. */
#include "server/object/upload.h"
#include "tarn/base/bytes.h"
#include "tarn/base/text.h"

#define PART_NUMBER_BYTES 2
#define KEY_END SLICE("\0\0")
#define ESCAPED_ZERO SLICE("\0\1")

void upload_name_add_key(struct buffer *name, struct slice key)
{
    for (size_t i = 0; i < key.size; i++)
        if (key.data[i] == 0)
            buffer_add(name, ESCAPED_ZERO);
        else
            buffer_add_byte(name, key.data[i]);
}

void upload_name_add_past_key(struct buffer *name, struct slice key)
{
    upload_name_add_key(name, key);
    buffer_add(name, ESCAPED_ZERO);
}

struct record_key upload_key(uint64_t bucket, struct slice key, struct slice id, struct arena *arena)
{
    SCOPED(buffer) name = {0};

    upload_name_add_key(&name, key);
    buffer_add(&name, KEY_END);
    buffer_add(&name, id);
    return (struct record_key){bucket, RECORD_UPLOAD, arena_copy(arena, buffer_slice(&name))};
}

int upload_error_missing(struct error *err)
{
    return error_set_reason(
        err, ERR_NOT_FOUND, S3_NO_SUCH_UPLOAD,
        "The specified upload does not exist. The upload ID may be invalid, or the upload "
        "may have been aborted or completed.");
}

int upload_key_parse(uint64_t bucket, struct slice key, struct slice id_text, struct arena *arena,
                     struct record_key *out, struct error *err)
{
    SCOPED(buffer) id = {0};

    if (key_check(key, err) < 0)
        return err->code;
    if (id_text.size != 2 * (size_t)UPLOAD_ID_BYTES || !text_decode_hex(id_text, &id))
        return upload_error_missing(err);
    *out = upload_key(bucket, key, buffer_slice(&id), arena);
    return 0;
}

int upload_owner(const struct record_key *upload, struct arena *arena, struct blob_owner *out,
                 struct error *err)
{
    struct slice name = upload->name;

    if (name.size <= KEY_END.size + UPLOAD_ID_BYTES)
        return error_set(err, ERR_CORRUPT, "an upload's name is too short");

    size_t escaped_size = name.size - KEY_END.size - UPLOAD_ID_BYTES;
    uint8_t *key = ARENA_ARRAY(arena, uint8_t, escaped_size);
    size_t size = 0;
    for (size_t i = 0; i < escaped_size; i += name.data[i] == 0 ? ESCAPED_ZERO.size : 1)
        key[size++] = name.data[i];
    *out = (struct blob_owner){.bucket = upload->bucket,
                               .key = slice_of(key, size),
                               .upload = slice_skip(name, name.size - UPLOAD_ID_BYTES)};
    return 0;
}

struct record_key part_key(const struct record_key *upload, uint32_t number, struct arena *arena)
{
    size_t size = upload->name.size + PART_NUMBER_BYTES;
    uint8_t *name = ARENA_ARRAY(arena, uint8_t, size);

    memcpy(name, upload->name.data, upload->name.size);
    store_be16(name + upload->name.size, (uint16_t)number);
    return (struct record_key){upload->bucket, RECORD_PART, slice_of(name, size)};
}

struct slice upload_name_of_part(struct slice part_name)
{
    return slice_take(part_name, part_name.size - PART_NUMBER_BYTES);
}
