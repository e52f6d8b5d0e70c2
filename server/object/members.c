#include "server/object/members.h"

#include "tarn/base/bytes.h"

#define SIZE_FIELD_BYTES 4
/* The first read takes this much of the blob's end, which is all of most tables. */
#define TAIL_BYTES (64 * KIB)

static const struct field member_fields[] = {
    FIELD(1, extent_member, origin),
    FIELD(2, extent_member, origin_offset, .max = INT64_MAX),
    FIELD(3, extent_member, size, .max = BLOB_BYTES_MAX),
    FIELD(4, extent_member, offset, .max = INT64_MAX),
    FIELD(5, extent_member, position),
};
static SCHEMA(member_schema, extent_member, member_fields, "a member of an extent");

static const struct field table_fields[] = {
    FIELD_OF_ALL(1, .repeated = true, .size = sizeof(struct extent_member), .schema = &member_schema)};
static SCHEMA(table_schema, extent_members, table_fields, "an extent's table of members", .format = "OMEM");

void members_encode(const struct extent_members *members, struct buffer *out)
{
    size_t start = out->size;

    schema_encode(&table_schema, members, out);

    uint32_t size = (uint32_t)(out->size - start);
    store_le32(buffer_extend(out, SIZE_FIELD_BYTES), size);
}

static int give_range(void *range, struct blob_range *out, struct error *err)
{
    (void)err;
    *out = *(const struct blob_range *)range;
    return 1;
}

static int read_tail(struct session *session, const struct blob *blob, uint64_t size, struct buffer *out,
                     struct error *err)
{
    struct blob_range range = {blob, blob->layout.stored_size - size, size};
    struct blob_reader *reader = NULL;
    int status = blob_reader_new(session, give_range, &range, size, &reader, err);
    struct slice bytes;

    for (out->size = 0; status == 0 && out->size < size;)
        if ((status = blob_reader_next(reader, &bytes, err)) == 0)
            buffer_add(out, bytes);
    blob_reader_free(reader);
    return status;
}

static int refuse(struct error *err)
{
    return error_set(err, ERR_CORRUPT, "a blob of an extent does not end in its table of members");
}

int members_read(struct session *session, const struct blob *blob, struct arena *arena,
                 struct extent_members *out, struct error *err)
{
    uint64_t blob_bytes = blob->layout.stored_size, position = 0;
    SCOPED(buffer) tail = {0};

    if (blob_bytes < SIZE_FIELD_BYTES)
        return refuse(err);
    if (read_tail(session, blob, MIN(blob_bytes, TAIL_BYTES), &tail, err) < 0)
        return err->code;

    uint64_t size = load_le32(tail.data + tail.size - SIZE_FIELD_BYTES), whole = size + SIZE_FIELD_BYTES;
    if (whole > MIN(blob_bytes, MEMBER_TABLE_BYTES_MAX))
        return refuse(err);
    if ((whole > tail.size && read_tail(session, blob, whole, &tail, err) < 0) ||
        schema_decode(&table_schema, slice_of(tail.data + tail.size - whole, size), arena, out, err) < 0)
        return err->code;
    for (size_t i = 0; i < out->count; position += out->items[i++].size)
        if (out->items[i].position != position)
            return refuse(err);
    return position == blob_bytes - whole ? 0 : refuse(err);
}
