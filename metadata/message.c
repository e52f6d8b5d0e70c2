#include "metadata/message.h"

#include "tarn/base/bytes.h"

#define DECODED_ITEMS_MAX 65536

enum {
    FIELD_STORE = 1,
    FIELD_FLAGS,
    FIELD_KEY,
    FIELD_END,
    FIELD_BALLOT,
    FIELD_KNOWN,
    FIELD_ROW,
    FIELD_FLOOR,
    FIELD_CLOCK,
    FIELD_ROWS_MAX,
    FIELD_BYTES_MAX,
    FIELD_ITEM,
    FIELD_MARKS,
};

enum {
    ITEM_KEY = 1,
    ITEM_BALLOT,
    ITEM_NUMBER,
    ITEM_BYTES,
};

static void put_ballot(struct buffer *out, uint32_t number, struct ballot ballot)
{
    uint8_t packed[16];

    if (ballot.time_us == 0)
        return;
    store_le64(packed, ballot.time_us);
    store_le64(packed + 8, ballot.proposer);
    field_put_bytes(out, number, slice_of(packed, sizeof packed));
}

static struct ballot take_ballot(struct field_reader *in)
{
    uint8_t packed[16] = {0};

    field_fixed(in, packed, sizeof packed);
    return (struct ballot){load_le64(packed), load_le64(packed + 8)};
}

void message_encode(const struct message *message, struct buffer *out)
{
    field_put_nonzero(out, FIELD_STORE, message->store);
    field_put_nonzero(out, FIELD_FLAGS, message->flags);
    field_put_nonempty(out, FIELD_KEY, message->key);
    field_put_nonempty(out, FIELD_END, message->end);
    put_ballot(out, FIELD_BALLOT, message->ballot);
    put_ballot(out, FIELD_KNOWN, message->known);
    field_put_nonempty(out, FIELD_ROW, message->row);
    field_put_nonzero(out, FIELD_FLOOR, message->floor_us);
    field_put_nonzero(out, FIELD_CLOCK, message->clock_us);
    field_put_nonzero(out, FIELD_ROWS_MAX, message->rows_max);
    field_put_nonzero(out, FIELD_BYTES_MAX, message->bytes_max);
    field_put_nonempty(out, FIELD_MARKS, message->marks);
    for (size_t i = 0; i < message->items.count; i++) {
        const struct item *item = &message->items.items[i];
        size_t mark = field_begin_nested(out, FIELD_ITEM);

        field_put_nonempty(out, ITEM_KEY, item->key);
        put_ballot(out, ITEM_BALLOT, item->ballot);
        field_put_nonzero(out, ITEM_NUMBER, item->number);
        field_put_nonempty(out, ITEM_BYTES, item->bytes);
        field_end_nested(out, mark);
    }
}

static bool decode_item(struct slice encoded, struct item *out)
{
    struct field_reader in = field_read(encoded);

    while (field_next(&in))
        if (in.number == ITEM_KEY)
            out->key = field_bytes(&in);
        else if (in.number == ITEM_BALLOT)
            out->ballot = take_ballot(&in);
        else if (in.number == ITEM_NUMBER)
            out->number = field_u64(&in);
        else if (in.number == ITEM_BYTES)
            out->bytes = field_bytes(&in);
        else
            in.damaged |= in.critical;
    return !in.damaged;
}

/* False for a field that this version does not know. */
static bool take_field(struct field_reader *in, struct arena *arena, struct message *out)
{
    switch (in->number) {
    case FIELD_STORE:
        out->store = field_u32(in);
        return true;
    case FIELD_FLAGS:
        out->flags = field_u32(in);
        return true;
    case FIELD_KEY:
        out->key = field_bytes(in);
        return true;
    case FIELD_END:
        out->end = field_bytes(in);
        return true;
    case FIELD_BALLOT:
        out->ballot = take_ballot(in);
        return true;
    case FIELD_KNOWN:
        out->known = take_ballot(in);
        return true;
    case FIELD_ROW:
        out->row = field_bytes(in);
        return true;
    case FIELD_FLOOR:
        out->floor_us = field_u64(in);
        return true;
    case FIELD_CLOCK:
        out->clock_us = field_u64(in);
        return true;
    case FIELD_ROWS_MAX:
        out->rows_max = field_u32(in);
        return true;
    case FIELD_BYTES_MAX:
        out->bytes_max = field_u32(in);
        return true;
    case FIELD_MARKS:
        out->marks = field_bytes(in);
        return true;
    case FIELD_ITEM:
        if (out->items.count == DECODED_ITEMS_MAX ||
            !decode_item(field_bytes(in), ARENA_PUSH(arena, &out->items)))
            in->damaged = true;
        return true;
    default:
        return false;
    }
}

int message_decode(struct slice encoded, struct arena *arena, struct message *out, struct error *err)
{
    struct field_reader in = field_read(encoded);

    *out = (struct message){0};
    while (field_next(&in))
        if (!take_field(&in, arena, out) && in.critical)
            return error_set(err, ERR_UNSUPPORTED, "a record message needs a newer version of tarn");
    return field_finish(&in, "a record message", err);
}
