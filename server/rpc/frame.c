#include "server/rpc/frame.h"

#include <string.h>

#include "tarn/base/bytes.h"
#include "tarn/base/field.h"
#include "tarn/base/hash.h"

#define FORMAT "TPEE"
#define FORMAT_VERSION 1
#define SIZE_BYTES 2

enum {
    IS_REPLY = 1,
    FROM_NODE = 2,
    TO_NODE = 3,
    REVISION = 5,
    METHOD = 6,
    TIMEOUT_MS = 7,
    CALLER_VERIFIES_BULK = 8,
    ERROR_CODE = 9,
    ERROR_MESSAGE = 10,
    HEAD_SIZE = 11,
    BULK_SIZE = 13,
    BULK_CRC = 14,
};

static uint32_t crc_of_bulk(const struct envelope *envelope, struct slice bulk)
{
    return envelope->is_reply && envelope->caller_verifies_bulk ? 0 : hash_crc32c(0, bulk);
}

void frame_encode(const struct envelope *envelope, struct slice head, struct slice bulk, struct buffer *out)
{
    size_t start = out->size;

    buffer_reserve(out, 256 + head.size);
    buffer_extend(out, SIZE_BYTES);
    size_t mark = field_begin_sealed(out, FORMAT, FORMAT_VERSION);
    field_put_nonzero(out, IS_REPLY, envelope->is_reply);
    field_put_nonzero(out, FROM_NODE, envelope->from_node);
    field_put_nonzero(out, TO_NODE, envelope->to_node);
    field_put_nonzero(out, REVISION, envelope->revision);
    field_put_nonzero(out, METHOD, envelope->method);
    field_put_nonzero(out, TIMEOUT_MS, envelope->timeout_ms);
    field_put_nonzero(out, CALLER_VERIFIES_BULK, envelope->caller_verifies_bulk);
    field_put_nonzero(out, ERROR_CODE, (uint64_t)-envelope->code);
    field_put_nonempty(out, ERROR_MESSAGE, slice_take(envelope->message, ERROR_MESSAGE_BYTES));
    field_put_nonzero(out, HEAD_SIZE, head.size);
    field_put_nonzero(out, BULK_SIZE, bulk.size > 0 ? bulk.size : envelope->bulk_size);
    field_put_nonzero(out, BULK_CRC, crc_of_bulk(envelope, bulk));
    field_end_sealed(out, mark);
    store_be16(out->data + start, (uint16_t)(out->size - mark));
    buffer_add(out, head);
}

static int decode_envelope(struct slice message, struct envelope *out, struct error *err)
{
    struct field_reader in = field_read(message);

    while (field_next(&in))
        switch (in.number) {
        case IS_REPLY:
            out->is_reply = field_at_most(&in, 1);
            break;
        case FROM_NODE:
            out->from_node = field_u32(&in);
            break;
        case TO_NODE:
            out->to_node = field_u32(&in);
            break;
        case REVISION:
            out->revision = field_u64(&in);
            break;
        case METHOD:
            out->method = (uint8_t)field_at_most(&in, UINT8_MAX);
            break;
        case TIMEOUT_MS:
            out->timeout_ms = field_u32(&in);
            break;
        case CALLER_VERIFIES_BULK:
            out->caller_verifies_bulk = field_at_most(&in, 1);
            break;
        case ERROR_CODE:
            out->code = -(int)field_at_most(&in, INT16_MAX);
            break;
        case ERROR_MESSAGE:
            out->message = field_bytes(&in);
            break;
        case HEAD_SIZE:
            out->head_size = field_at_most(&in, PEER_HEAD_BYTES_MAX);
            break;
        case BULK_SIZE:
            out->bulk_size = field_at_most(&in, PEER_BULK_BYTES_MAX);
            break;
        case BULK_CRC:
            out->bulk_crc = field_u32(&in);
            break;
        default:
            if (in.critical)
                return error_set(err, ERR_UNSUPPORTED, "the message needs a newer tarn");
        }
    return field_finish(&in, "a peer message", err);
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
    struct slice message, sealed = slice_of(reader->prologue + SIZE_BYTES, load_be16(reader->prologue));
    if (sealed.size > ENVELOPE_BYTES_MAX)
        return error_set(err, ERR_CORRUPT, "a peer message has an envelope of %zu bytes", sealed.size);
    if (!fill(reader, reader->prologue, 0, SIZE_BYTES + sealed.size, input))
        return FRAME_NEEDS_BYTES;
    if (field_unseal(sealed, FORMAT, FORMAT_VERSION, &message, err) < 0 ||
        decode_envelope(message, &reader->envelope, err) < 0)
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
