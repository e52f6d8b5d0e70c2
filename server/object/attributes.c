#include "server/object/attributes.h"

#include "tarn/base/text.h"

enum {
    ATTRIBUTE_OWNER = 1,
    ATTRIBUTE_ACL = 2,
    ATTRIBUTE_HEADERS = 3,
    ATTRIBUTE_METADATA = 4,
    ATTRIBUTE_TAGS = 5,
};

static void put_counted(struct buffer *out, struct slice text)
{
    varint_put(out, text.size);
    buffer_add(out, text);
}

static bool take_counted(struct slice *rest, struct slice *out)
{
    uint64_t size;

    if (!varint_take(rest, &size) || size > rest->size)
        return false;
    *out = slice_of(rest->data, size);
    *rest = slice_skip(*rest, size);
    return true;
}

static void put_pairs(struct buffer *out, uint32_t number, struct pairs pairs)
{
    if (pairs.count == 0)
        return;
    size_t mark = field_begin_nested(out, number);
    for (size_t i = 0; i < pairs.count; i++) {
        put_counted(out, pairs.items[i].name);
        put_counted(out, pairs.items[i].value);
    }
    field_end_nested(out, mark);
}

static struct pairs take_pairs(struct field_reader *in, struct arena *arena)
{
    VECTOR(struct pair) pairs = {0};
    struct slice rest = field_bytes(in);

    while (rest.size > 0 && !in->damaged) {
        struct pair *pair = ARENA_PUSH(arena, &pairs);
        in->damaged = !take_counted(&rest, &pair->name) || !take_counted(&rest, &pair->value);
    }
    return (struct pairs){pairs.items, pairs.count};
}

void attributes_put(struct buffer *out, uint32_t number, const struct object_attributes *attributes)
{
    size_t mark = field_begin_nested(out, number);

    field_put_nonempty(out, ATTRIBUTE_OWNER, attributes->owner);
    field_put_nonempty(out, ATTRIBUTE_ACL, attributes->acl);
    put_pairs(out, ATTRIBUTE_HEADERS, attributes->headers);
    put_pairs(out, ATTRIBUTE_METADATA, attributes->metadata);
    put_pairs(out, ATTRIBUTE_TAGS, attributes->tags);
    buffer_add(out, attributes->unknown.raw);
    field_end_nested(out, mark);
}

void attributes_take(struct field_reader *outer, struct arena *arena, struct object_attributes *out)
{
    struct field_reader in = field_read(field_bytes(outer));

    while (field_next(&in))
        switch (in.number) {
        case ATTRIBUTE_OWNER:
            out->owner = field_bytes(&in);
            break;
        case ATTRIBUTE_ACL:
            out->acl = field_bytes(&in);
            break;
        case ATTRIBUTE_HEADERS:
            out->headers = take_pairs(&in, arena);
            break;
        case ATTRIBUTE_METADATA:
            out->metadata = take_pairs(&in, arena);
            break;
        case ATTRIBUTE_TAGS:
            out->tags = take_pairs(&in, arena);
            break;
        default:
            field_keep(&in, arena, &out->unknown);
        }
    outer->damaged |= in.damaged;
}

static size_t pairs_bytes(struct pairs pairs)
{
    size_t total = 0;

    for (size_t i = 0; i < pairs.count; i++)
        total += 2 + pairs.items[i].name.size + pairs.items[i].value.size;
    return total;
}

int attributes_check(const struct object_attributes *attributes, struct error *err)
{
    size_t total = attributes->owner.size + attributes->acl.size + pairs_bytes(attributes->headers) +
                   pairs_bytes(attributes->metadata) + pairs_bytes(attributes->tags);

    if (total > OBJECT_ATTRIBUTES_BYTES_MAX)
        return error_set_reason(err, ERR_TOO_LARGE, S3_METADATA_TOO_LARGE,
                                "the headers, metadata and tags take %zu bytes; at most %s are kept", total,
                                text_size(OBJECT_ATTRIBUTES_BYTES_MAX).text);
    return 0;
}
