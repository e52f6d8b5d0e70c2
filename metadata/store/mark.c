/* mark.c - a mark in its slot: the size (1 byte), a sealed message, and zeros. */
#include "metadata/store/mark.h"

#include <string.h>

#include "tarn/base/field.h"

#define MARK_FORMAT "TMRK"
#define MARK_VERSION 1

enum {
    MARK_FOLDER = 1,
    MARK_STORE,
    MARK_NODE,
    MARK_RUN,
    MARK_COUNT,
};

/* At most 55 bytes are used. */
void mark_put(struct buffer *out, const struct mark *mark)
{
    size_t start = out->size;

    buffer_add_byte(out, 0);
    size_t seal = field_begin_sealed(out, MARK_FORMAT, MARK_VERSION);
    field_put_uint(out, MARK_FOLDER, mark->folder);
    field_put_uint(out, MARK_STORE, mark->store);
    field_put_uint(out, MARK_NODE, mark->node);
    field_put_uint(out, MARK_RUN, mark->run);
    field_put_uint(out, MARK_COUNT, mark->count);
    field_end_sealed(out, seal);
    size_t used = out->size - start;
    out->data[start] = (uint8_t)(used - 1);
    memset(buffer_extend(out, MARK_SLOT_BYTES - used), 0, MARK_SLOT_BYTES - used);
}

static bool decode(struct slice slot, struct mark *out)
{
    struct slice message;
    struct error ignored;

    if (slot.data[0] >= MARK_SLOT_BYTES || field_unseal(slice_of(slot.data + 1, slot.data[0]), MARK_FORMAT,
                                                        MARK_VERSION, &message, &ignored) < 0)
        return false;
    struct field_reader in = field_read(message);
    *out = (struct mark){0};
    while (field_next(&in))
        if (in.number == MARK_FOLDER)
            out->folder = field_u64(&in);
        else if (in.number == MARK_STORE)
            out->store = (uint32_t)field_at_most(&in, UINT32_MAX - 1);
        else if (in.number == MARK_NODE)
            out->node = field_u32(&in);
        else if (in.number == MARK_RUN)
            out->run = field_u64(&in);
        else if (in.number == MARK_COUNT)
            out->count = field_u64(&in);
    return !in.damaged;
}

bool mark_take(struct slice *rest, struct mark *out)
{
    while (rest->size >= MARK_SLOT_BYTES) {
        struct slice slot = slice_take(*rest, MARK_SLOT_BYTES);

        *rest = slice_skip(*rest, MARK_SLOT_BYTES);
        if (decode(slot, out))
            return true;
    }
    return false;
}
