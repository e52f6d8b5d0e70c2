#include "metadata/store/changes.h"

#include "metadata/store/store_private.h"

#define HEAD_BYTES 9
#define DELETES 0x80

_Static_assert(KV_NOTES == 0 && KV_ROWS == 1 && KV_PAGES == 2 && KV_SHELF == 4 && KV_UNLISTED == 5,
               "journals store these values");

void changes_add(struct buffer *changes, struct kv_change change)
{
    if (change.family == KV_COUNTERS ||
        (change.family == KV_NOTES && (change.key.size == 0 || change.key.data[0] < SPACE_STATE)))
        return;
    buffer_reserve(changes, HEAD_BYTES + change.key.size + change.value.size);
    uint8_t *head = buffer_extend(changes, HEAD_BYTES);

    head[0] = (uint8_t)(change.family | (change.deletes ? DELETES : 0));
    store_le32(head + 1, (uint32_t)change.key.size);
    store_le32(head + 5, (uint32_t)change.value.size);
    buffer_add(changes, change.key);
    buffer_add(changes, change.value);
}

bool changes_take(struct slice *rest, struct kv_change *out)
{
    if (rest->size < HEAD_BYTES)
        return false;
    struct slice body = slice_skip(*rest, HEAD_BYTES);
    size_t key_size = load_le32(rest->data + 1), value_size = load_le32(rest->data + 5);
    unsigned family = rest->data[0] & (DELETES - 1U);

    if (family >= KV_FAMILIES || key_size + value_size > body.size)
        return false;
    *out = (struct kv_change){.family = (enum kv_family)family,
                              .deletes = rest->data[0] & DELETES,
                              .key = slice_take(body, key_size),
                              .value = slice_take(slice_skip(body, key_size), value_size)};
    *rest = slice_skip(body, key_size + value_size);
    return true;
}
