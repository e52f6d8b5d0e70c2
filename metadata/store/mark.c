/* mark.c - a mark in its slot: the size (1 byte), a sealed message, and zeros. */
#include "metadata/store/mark.h"

#include <string.h>

#include "tarn/base/schema.h"

static const struct field mark_fields[] = {
    FIELD(1, mark, folder, .always = true), FIELD(2, mark, store, .always = true, .max = UINT32_MAX - 1),
    FIELD(3, mark, node, .always = true),   FIELD(4, mark, run, .always = true),
    FIELD(5, mark, count, .always = true),
};
static SCHEMA(mark_schema, mark, mark_fields, "a mark", .format = "TMRK");

/* At most 55 bytes are used. */
void mark_put(struct buffer *out, const struct mark *mark)
{
    size_t start = out->size;

    buffer_add_byte(out, 0);
    schema_encode(&mark_schema, mark, out);
    size_t used = out->size - start;
    out->data[start] = (uint8_t)(used - 1);
    memset(buffer_extend(out, MARK_SLOT_BYTES - used), 0, MARK_SLOT_BYTES - used);
}

bool mark_take(struct slice *rest, struct mark *out)
{
    while (rest->size >= MARK_SLOT_BYTES) {
        const uint8_t *slot = rest->data;
        struct error ignored;

        *rest = slice_skip(*rest, MARK_SLOT_BYTES);
        if (slot[0] < MARK_SLOT_BYTES &&
            schema_decode(&mark_schema, slice_of(slot + 1, slot[0]), NULL, out, &ignored) == 0)
            return true;
    }
    return false;
}
