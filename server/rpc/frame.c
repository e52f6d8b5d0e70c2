#include "server/rpc/frame.h"

#include <string.h>

#include "tarn/base/bytes.h"
#include "tarn/base/hash.h"
#include "tarn/base/schema.h"

#define SIZE_BYTES 2

static bool has_error_or_none(const void *envelope)
{
    int code = ((const struct envelope *)envelope)->code;

    return code <= 0 && code >= -INT16_MAX;
}

static const struct field envelope_fields[] = {
    FIELD(1, envelope, is_reply),
    FIELD(2, envelope, from_node),
    FIELD(3, envelope, to_node),
    FIELD(5, envelope, revision),
    FIELD(6, envelope, method),
    FIELD(7, envelope, timeout_ms),
    FIELD(8, envelope, caller_verifies_bulk),
    FIELD(9, envelope, code),
    FIELD(10, envelope, message),
    FIELD(11, envelope, head_size, .max = PEER_HEAD_BYTES_MAX),
    FIELD(13, envelope, bulk_size, .max = PEER_BULK_BYTES_MAX),
    FIELD(14, envelope, bulk_crc),
};
static SCHEMA(envelope_schema, envelope, envelope_fields, "a peer message", .format = "TPEE",
              .is_sound = has_error_or_none);

static uint32_t crc_of_bulk(const struct envelope *envelope, struct slice bulk)
{
    return envelope->is_reply && envelope->caller_verifies_bulk ? 0 : hash_crc32c(0, bulk);
}

void frame_encode(const struct envelope *envelope, struct slice head, struct slice bulk, struct buffer *out)
{
    struct envelope sent = *envelope;
    size_t start = out->size;

    sent.message = slice_take(envelope->message, ERROR_MESSAGE_BYTES);
    sent.head_size = head.size;
    sent.bulk_size = bulk.size > 0 ? bulk.size : envelope->bulk_size;
    sent.bulk_crc = crc_of_bulk(envelope, bulk);
    buffer_reserve(out, 256 + head.size);
    buffer_extend(out, SIZE_BYTES);
    schema_encode(&envelope_schema, &sent, out);
    store_be16(out->data + start, (uint16_t)(out->size - start - SIZE_BYTES));
    buffer_add(out, head);
}

/* Fills the room that takes the frame's bytes from `start` to `end`. True once it is full. */
static bool fill(struct frame_reader *reader, uint8_t *room, size_t start, size_t end, struct slice *input)
{
    if (reader->received < end && input->size > 0) {
        size_t count = MIN(end - reader->received, input->size);

        if (input->data != room + (reader->received - start))
            memcpy(room + (reader->received - start), input->data, count);
        reader->received += count;
        *input = slice_skip(*input, count);
    }
    return reader->received >= end;
}

static int feed_prologue(struct frame_reader *reader, struct slice *input, struct error *err)
{
    if (!fill(reader, reader->prologue, 0, SIZE_BYTES, input))
        return FRAME_NEEDS_BYTES;
    struct slice sealed = slice_of(reader->prologue + SIZE_BYTES, load_be16(reader->prologue));
    if (sealed.size > ENVELOPE_BYTES_MAX)
        return error_set(err, ERR_CORRUPT, "a peer message has an envelope of %zu bytes", sealed.size);
    if (!fill(reader, reader->prologue, 0, SIZE_BYTES + sealed.size, input))
        return FRAME_NEEDS_BYTES;
    if (schema_decode(&envelope_schema, sealed, NULL, &reader->envelope, err) < 0)
        return err->code;
    reader->has_envelope = true;
    reader->received = 0;
    return FRAME_NEEDS_ROOM;
}

int frame_reader_feed(struct frame_reader *reader, struct slice *input, struct error *err)
{
    if (!reader->has_envelope)
        return feed_prologue(reader, input, err);

    size_t head_size = reader->envelope.head_size;
    if (fill(reader, reader->head, 0, head_size, input))
        fill(reader, reader->bulk, head_size, head_size + reader->envelope.bulk_size, input);
    if (input->size > 0)
        return error_set(err, ERR_CORRUPT, "a peer message is longer than it says");
    return FRAME_NEEDS_BYTES;
}

uint8_t *frame_reader_bulk_room(const struct frame_reader *reader, size_t *size)
{
    const struct envelope *envelope = &reader->envelope;

    if (!reader->has_envelope || reader->received < envelope->head_size)
        return NULL;
    *size = envelope->head_size + envelope->bulk_size - reader->received;
    return *size > 0 ? reader->bulk + (reader->received - envelope->head_size) : NULL;
}

int frame_reader_finish(const struct frame_reader *reader, struct error *err)
{
    const struct envelope *envelope = &reader->envelope;

    if (!reader->has_envelope || reader->received != envelope->head_size + envelope->bulk_size)
        return error_set(err, ERR_CORRUPT, "a peer message is cut short");
    if (crc_of_bulk(envelope, slice_of(reader->bulk, envelope->bulk_size)) != envelope->bulk_crc)
        return error_set(err, ERR_CORRUPT, "a peer message was damaged on its way");
    return 0;
}
