/* messages.c - both ends of the shard calls' encodings. */
#include "server/drive/messages.h"

#define OFFSET_MAX TIB

/* ---- Calls ---- */

static const struct field location_fields[] = {
    FIELD(1, shard_location, drive),
    FIELD(2, shard_location, segment),
    FIELD(3, shard_location, offset, .max = OFFSET_MAX),
};
SCHEMA(shard_location_schema, shard_location, location_fields, "a shard's location");

static const struct field ref_fields[] = {
    FIELD(1, shard_ref, location, .schema = &shard_location_schema),
    FIELD(2, shard_ref, blob_id),
    FIELD(3, shard_ref, layout),
};
static SCHEMA(ref_schema, shard_ref, ref_fields, "a shard to delete");

static const struct field call_fields[] = {
    FIELD(1, shard_call, location, .schema = &shard_location_schema),
    FIELD(2, shard_call, header),
    FIELD(3, shard_call, offset, .max = OFFSET_MAX),
    FIELD(4, shard_call, size, .max = PEER_BULK_BYTES_MAX),
    FIELD(5, shard_call, ahead),
    FIELD(6, shard_call, behind),
    FIELD(7, shard_call, attempt),
    FIELD(8, shard_call, seal),
    REPEATED(9, shard_call, shards, .schema = &ref_schema, .count_max = SHARD_DELETE_BATCH_MAX),
    FIELD(10, shard_call, contiguous_bytes, .max = OFFSET_MAX),
    FIELD(11, shard_call, background),
    FIELD(12, shard_call, frees_space),
};
SCHEMA(shard_call_schema, shard_call, call_fields, "a shard call");

static void put_call(struct buffer *head, struct shard_call call)
{
    schema_encode(&shard_call_schema, &call, head);
}

void shard_write_encode(const struct shard_write *write, struct buffer *head)
{
    SCOPED(buffer) header = {0};

    if (write->header)
        schema_encode(&shard_header_schema, write->header, &header);
    put_call(head, (struct shard_call){.location = write->location,
                                       .header = buffer_slice(&header),
                                       .offset = write->offset,
                                       .attempt = write->attempt,
                                       .seal = write->seal,
                                       .background = write->background,
                                       .frees_space = write->frees_space});
}

void shard_abandon_encode(const struct shard_ref *shard, uint64_t attempt, struct buffer *head)
{
    put_call(head, (struct shard_call){.location = shard->location,
                                       .attempt = attempt,
                                       .shards = {(struct shard_ref *)shard, 1, 1}});
}

void shard_probe_encode(uint32_t drive, struct buffer *head)
{
    put_call(head, (struct shard_call){.location.drive = drive});
}

void shard_read_encode(const struct shard_read *read, struct buffer *head)
{
    put_call(head, (struct shard_call){.location = read->location,
                                       .offset = read->offset,
                                       .size = read->size,
                                       .ahead = read->ahead,
                                       .behind = read->behind,
                                       .contiguous_bytes = read->contiguous_bytes,
                                       .background = read->background});
}

void shard_delete_encode(const struct shard_ref *shards, size_t count, struct buffer *head)
{
    put_call(head, (struct shard_call){.shards = {(struct shard_ref *)shards, count, count}});
}

void shard_segments_encode(uint32_t drive, uint64_t from_segment, struct buffer *head)
{
    put_call(head, (struct shard_call){.location = {.drive = drive, .segment = from_segment}});
}

void shard_list_encode(const struct shard_location *from, struct buffer *head)
{
    put_call(head, (struct shard_call){.location = *from});
}

void shard_peek_encode(const struct shard_location *at, struct buffer *head)
{
    put_call(head, (struct shard_call){.location = *at, .size = 1});
}

/* ---- Replies ---- */

int shard_write_parse_reply(struct slice head, struct shard_location *out, struct error *err)
{
    struct shard_location location;

    if (schema_decode(&shard_location_schema, head, NULL, &location, err) < 0)
        return err->code;
    if (location.drive == 0 || location.segment == 0)
        return error_set(err, ERR_CORRUPT, "the reply to a shard write names no place");
    *out = location;
    return 0;
}

struct fates {
    struct slice packed; /* a byte for each shard */
};

static const struct field fates_fields[] = {FIELD(1, fates, packed)};
static SCHEMA(fates_schema, fates, fates_fields, "the reply to a shard delete");

void shard_reply_fates(const enum shard_fate *fates, size_t count, struct buffer *head)
{
    SCOPED(buffer) packed = {0};

    for (size_t i = 0; i < count; i++)
        buffer_add_byte(&packed, (uint8_t)fates[i]);
    schema_encode(&fates_schema, &(struct fates){buffer_slice(&packed)}, head);
}

int shard_delete_parse_reply(struct slice head, enum shard_fate *fates, size_t count, struct error *err)
{
    struct fates reply;

    if (schema_decode(&fates_schema, head, NULL, &reply, err) < 0)
        return err->code;
    if (reply.packed.size != count)
        return error_set(err, ERR_CORRUPT, "a drive answered for %zu shards of %zu", reply.packed.size,
                         count);
    for (size_t i = 0; i < count; i++)
        fates[i] =
            reply.packed.data[i] <= SHARD_FOREIGN ? (enum shard_fate)reply.packed.data[i] : SHARD_REMAINS;
    return 0;
}

static const struct field segment_page_fields[] = {
    REPEATED(1, segment_page, segments),
    FIELD(2, segment_page, more),
};
SCHEMA(segment_page_schema, segment_page, segment_page_fields, "a list of segments");

int shard_segments_parse_reply(struct slice head, struct arena *arena, struct segment_page *out,
                               struct error *err)
{
    return schema_decode(&segment_page_schema, head, arena, out, err);
}

static bool has_header(const void *shard)
{
    return ((const struct listed_shard *)shard)->header.data_bytes > 0;
}

static const struct field listed_fields[] = {
    FIELD(1, listed_shard, offset),
    FIELD(2, listed_shard, header, .schema = &shard_header_schema),
    FIELD(3, listed_shard, writing),
};
static SCHEMA(listed_schema, listed_shard, listed_fields, "a listed shard", .is_sound = has_header);

static const struct field shard_page_fields[] = {
    REPEATED(1, shard_page, shards, .schema = &listed_schema),
    FIELD(2, shard_page, next_offset, .present = KEPT_IN(shard_page, more)),
};
SCHEMA(shard_page_schema, shard_page, shard_page_fields, "a list of shards");

int shard_list_parse_reply(struct slice head, struct arena *arena, struct shard_page *out, struct error *err)
{
    return schema_decode(&shard_page_schema, arena_copy(arena, head), arena, out, err);
}
