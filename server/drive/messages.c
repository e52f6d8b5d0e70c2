/* messages.c - both ends of the shard calls' encodings. */
#include "server/drive/messages.h"

#define OFFSET_MAX TIB

/* A number means the same in every call, reply and nested entry. */
enum {
    DRIVE = 1,
    SEGMENT,
    SHARD_OFFSET,
    BLOB_ID,
    HEADER,
    DATA_OFFSET,
    SIZE,
    AHEAD,
    SEAL,
    SHARD,
    FATES,
    WRITING,
    NEXT,
    ATTEMPT,
    LAYOUT,
    BEHIND,
};

/* ---- Calls ---- */

static void put_location(struct buffer *head, const struct shard_location *location)
{
    field_put_nonzero(head, DRIVE, location->drive);
    field_put_nonzero(head, SEGMENT, location->segment);
    field_put_nonzero(head, SHARD_OFFSET, location->offset);
}

static void put_header(struct buffer *head, const struct shard_header *header)
{
    size_t mark = field_begin_nested(head, HEADER);

    shard_header_encode(header, head);
    field_end_nested(head, mark);
}

static void put_shard_ref(struct buffer *head, const struct shard_ref *shard)
{
    put_location(head, &shard->location);
    field_put_bytes(head, BLOB_ID, slice_of(shard->blob_id, sizeof shard->blob_id));
    field_put_nonempty(head, LAYOUT, shard->layout);
}

void shard_write_encode(const struct shard_write *write, struct buffer *head)
{
    put_location(head, &write->location);
    if (write->header)
        put_header(head, write->header);
    field_put_nonzero(head, DATA_OFFSET, write->offset);
    field_put_nonzero(head, SEAL, write->seal);
    field_put_nonzero(head, ATTEMPT, write->attempt);
}

void shard_abandon_encode(const struct shard_ref *shard, uint64_t attempt, struct buffer *head)
{
    put_shard_ref(head, shard);
    field_put_nonzero(head, ATTEMPT, attempt);
}

void shard_probe_encode(uint32_t drive, struct buffer *head)
{
    put_location(head, &(struct shard_location){.drive = drive});
}

void shard_read_encode(const struct shard_read *read, struct buffer *head)
{
    put_location(head, &read->location);
    field_put_nonzero(head, DATA_OFFSET, read->offset);
    field_put_nonzero(head, SIZE, read->size);
    field_put_nonzero(head, AHEAD, read->ahead);
    field_put_nonzero(head, BEHIND, read->behind);
}

void shard_delete_encode(const struct shard_ref *shards, size_t count, struct buffer *head)
{
    for (size_t i = 0; i < count; i++) {
        size_t mark = field_begin_nested(head, SHARD);

        put_shard_ref(head, &shards[i]);
        field_end_nested(head, mark);
    }
}

void shard_segments_encode(uint32_t drive, uint64_t from_segment, struct buffer *head)
{
    put_location(head, &(struct shard_location){.drive = drive, .segment = from_segment});
}

void shard_list_encode(const struct shard_location *from, struct buffer *head)
{
    put_location(head, from);
}

void shard_peek_encode(const struct shard_location *at, struct buffer *head)
{
    put_location(head, at);
    field_put_uint(head, SIZE, 1);
}

/* False if the present field is not part of a location. */
static bool take_location(struct field_reader *in, struct shard_location *location)
{
    switch (in->number) {
    case DRIVE:
        location->drive = field_u32(in);
        return true;
    case SEGMENT:
        location->segment = field_u64(in);
        return true;
    case SHARD_OFFSET:
        location->offset = field_at_most(in, OFFSET_MAX);
        return true;
    default:
        return false;
    }
}

static void take_shard_ref(struct field_reader *outer, struct shard_ref *shard)
{
    struct field_reader in = field_read(field_bytes(outer));

    while (field_next(&in))
        if (in.number == BLOB_ID)
            field_fixed(&in, shard->blob_id, sizeof shard->blob_id);
        else if (in.number == LAYOUT)
            shard->layout = field_bytes(&in);
        else if (!take_location(&in, &shard->location) && in.critical)
            in.damaged = true;
    outer->damaged |= in.damaged;
}

int shard_call_decode(struct slice head, struct arena *arena, struct shard_call *out, struct error *err)
{
    struct field_reader in = field_read(head);
    struct shard_call call = {0};

    while (field_next(&in))
        switch (in.number) {
        case BLOB_ID:
            field_fixed(&in, call.blob_id, sizeof call.blob_id);
            break;
        case HEADER:
            call.header = field_bytes(&in);
            break;
        case DATA_OFFSET:
            call.offset = field_at_most(&in, OFFSET_MAX);
            break;
        case SIZE:
            call.size = field_at_most(&in, PEER_BULK_BYTES_MAX);
            break;
        case AHEAD:
            call.ahead = field_u64(&in);
            break;
        case BEHIND:
            call.behind = field_u64(&in);
            break;
        case ATTEMPT:
            call.attempt = field_u64(&in);
            break;
        case SEAL:
            call.seal = field_at_most(&in, 1);
            break;
        case SHARD:
            if (call.shards.count == SHARD_DELETE_BATCH_MAX)
                return error_set(err, ERR_TOO_LARGE, "a call names more than %d shards",
                                 SHARD_DELETE_BATCH_MAX);
            take_shard_ref(&in, ARENA_PUSH(arena, &call.shards));
            break;
        default:
            if (!take_location(&in, &call.location) && in.critical)
                return error_set(err, ERR_UNSUPPORTED, "a shard call needs a newer tarn (field %u)",
                                 in.number);
        }
    if (field_finish(&in, "a shard call", err) < 0)
        return err->code;
    *out = call;
    return 0;
}

/* ---- Replies ---- */

void shard_reply_location(const struct shard_location *location, struct buffer *head)
{
    put_location(head, location);
}

int shard_write_parse_reply(struct slice head, struct shard_location *out, struct error *err)
{
    struct field_reader in = field_read(head);
    struct shard_location location = {0};

    while (field_next(&in))
        take_location(&in, &location);
    in.damaged |= location.drive == 0 || location.segment == 0;
    if (field_finish(&in, "the reply to a shard write", err) < 0)
        return err->code;
    *out = location;
    return 0;
}

void shard_reply_fates(const enum shard_fate *fates, size_t count, struct buffer *head)
{
    size_t mark = field_begin_nested(head, FATES);

    for (size_t i = 0; i < count; i++)
        buffer_add_byte(head, (uint8_t)fates[i]);
    field_end_nested(head, mark);
}

int shard_delete_parse_reply(struct slice head, enum shard_fate *fates, size_t count, struct error *err)
{
    struct field_reader in = field_read(head);
    struct slice packed = {0};

    while (field_next(&in))
        if (in.number == FATES)
            packed = field_bytes(&in);
    if (field_finish(&in, "the reply to a shard delete", err) < 0)
        return err->code;
    if (packed.size != count)
        return error_set(err, ERR_CORRUPT, "a drive answered for %zu shards of %zu", packed.size, count);
    for (size_t i = 0; i < count; i++)
        fates[i] = packed.data[i] <= SHARD_FOREIGN ? (enum shard_fate)packed.data[i] : SHARD_REMAINS;
    return 0;
}

void shard_reply_more(uint64_t next, struct buffer *head)
{
    field_put_uint(head, NEXT, next);
}

void shard_reply_add_segment(uint64_t segment, struct buffer *head)
{
    field_put_uint(head, SEGMENT, segment);
}

int shard_segments_parse_reply(struct slice head, struct arena *arena, struct segment_page *out,
                               struct error *err)
{
    struct field_reader in = field_read(head);
    struct segment_page page = {0};

    while (field_next(&in))
        if (in.number == SEGMENT)
            *ARENA_PUSH(arena, &page.segments) = field_u64(&in);
        else if (in.number == NEXT)
            page.more = true;
    if (field_finish(&in, "a list of segments", err) < 0)
        return err->code;
    *out = page;
    return 0;
}

void shard_reply_add_shard(uint64_t offset, const struct shard_header *header, bool writing,
                           struct buffer *head)
{
    size_t mark = field_begin_nested(head, SHARD);

    field_put_nonzero(head, SHARD_OFFSET, offset);
    put_header(head, header);
    field_put_nonzero(head, WRITING, writing);
    field_end_nested(head, mark);
}

static int decode_listed_shard(struct slice message, struct arena *arena, struct listed_shard *out,
                               struct error *err)
{
    struct field_reader in = field_read(message);
    struct slice header = {0};

    while (field_next(&in))
        if (in.number == SHARD_OFFSET)
            out->offset = field_u64(&in);
        else if (in.number == HEADER)
            header = field_bytes(&in);
        else if (in.number == WRITING)
            out->writing = field_at_most(&in, 1);
    if (field_finish(&in, "a listed shard", err) < 0)
        return err->code;
    return shard_header_decode(header, arena, &out->header, err);
}

int shard_list_parse_reply(struct slice head, struct arena *arena, struct shard_page *out, struct error *err)
{
    struct field_reader in = field_read(arena_copy(arena, head));
    struct shard_page page = {0};

    while (field_next(&in))
        if (in.number == SHARD) {
            if (decode_listed_shard(field_bytes(&in), arena, ARENA_PUSH(arena, &page.shards), err) < 0)
                return err->code;
        } else if (in.number == NEXT) {
            page.more = true;
            page.next_offset = field_u64(&in);
        }
    if (field_finish(&in, "a list of shards", err) < 0)
        return err->code;
    *out = page;
    return 0;
}
