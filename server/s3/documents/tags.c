#include "server/s3/documents/tags.h"

#include <stdlib.h>

#include "server/s3/request/head.h"
#include "tarn/base/schema.h"
#include "tarn/base/text.h"
#include "tarn/s3_error.h"
#include "tarn/xml.h"

#define TAG_KEY_CHARACTERS_MAX 128
#define TAG_VALUE_CHARACTERS_MAX 256

typedef VECTOR(struct pair) tag_list;

#define invalid_tag(err, ...) s3_fail((err), S3_INVALID_TAG, __VA_ARGS__)

/* S3 counts UTF-16 units, so a character of four bytes counts twice. */
static bool is_tag_text(struct slice text, size_t characters_max)
{
    size_t characters = 0;

    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];

        if (byte < ' ' || byte == 0x7f)
            return false;
        if ((byte & 0xc0) != 0x80)
            characters += byte >= 0xf0 ? 2 : 1;
    }
    return characters <= characters_max && text_is_utf8(text);
}

static int add_tag(tag_list *tags, struct pair tag, size_t count_max, struct arena *arena, struct error *err)
{
    if (tags->count == count_max)
        return invalid_tag(err, "There cannot be more than %zu tags", count_max);
    if (tag.name.size == 0 || !is_tag_text(tag.name, TAG_KEY_CHARACTERS_MAX))
        return invalid_tag(err, "A tag's key must be 1 to %d printable characters", TAG_KEY_CHARACTERS_MAX);
    if (slice_is_nocase(slice_take(tag.name, 4), "aws:"))
        return invalid_tag(err, "A tag's key cannot begin with aws:");
    if (!is_tag_text(tag.value, TAG_VALUE_CHARACTERS_MAX))
        return invalid_tag(err, "A tag's value must be at most %d printable characters",
                           TAG_VALUE_CHARACTERS_MAX);
    *ARENA_PUSH(arena, tags) = tag;
    return 0;
}

static int compare_tags(const void *a, const void *b)
{
    return slice_compare(((const struct pair *)a)->name, ((const struct pair *)b)->name);
}

static int finish_tags(tag_list *tags, struct pairs *out, struct error *err)
{
    if (tags->count > 1)
        qsort(tags->items, tags->count, sizeof tags->items[0], compare_tags);
    for (size_t i = 1; i < tags->count; i++)
        if (slice_equal(tags->items[i - 1].name, tags->items[i].name))
            return invalid_tag(err, "Two tags have the key '%.*s'", SLICE_ARGS(tags->items[i].name));
    *out = (struct pairs){tags->items, tags->count};
    return 0;
}

int tags_parse_header(struct slice header, struct arena *arena, struct pairs *out, struct error *err)
{
    tag_list tags = {0};
    struct slice piece;

    while (slice_next_piece(&header, '&', &piece)) {
        struct pair tag;

        if (piece.size == 0)
            continue;
        slice_cut(piece, '=', &tag.name, &tag.value);
        if (!address_unescape(arena, tag.name, true, &tag.name) ||
            !address_unescape(arena, tag.value, true, &tag.value))
            return s3_fail(err, S3_INVALID_ARGUMENT,
                           "x-amz-tagging must be encoded as the query of a URL is");
        if (add_tag(&tags, tag, OBJECT_TAGS_MAX, arena, err) < 0)
            return err->code;
    }
    return finish_tags(&tags, out, err);
}

int tags_parse_set(const struct xml_node *set, size_t count_max, struct arena *arena, struct pairs *out,
                   struct error *err)
{
    static const char *const fields[] = {"Key", "Value", NULL};
    tag_list tags = {0};

    for (const struct xml_node *node = set->child; node; node = node->next) {
        struct pair tag = {xml_child_text(node, "Key"), xml_child_text(node, "Value")};

        if (!xml_is(node, "Tag") || !tag.name.data || !tag.value.data)
            return xml_malformed(err, "%s must hold Tag elements, each with a Key and a Value", set->name);
        if (xml_check_fields(node, fields, err) < 0 || add_tag(&tags, tag, count_max, arena, err) < 0)
            return err->code;
    }
    return finish_tags(&tags, out, err);
}

int tags_parse_document(struct slice document, size_t count_max, struct arena *arena, struct pairs *out,
                        struct error *err)
{
    static const char *const fields[] = {"TagSet", NULL};
    const struct xml_node *root;

    if (xml_parse_request(document, "Tagging", arena, &root, err) < 0 ||
        xml_check_fields(root, fields, err) < 0)
        return err->code;
    if (!root->child)
        return xml_malformed(err, "Tagging must hold a TagSet");
    return tags_parse_set(root->child, count_max, arena, out, err);
}

void tags_write_elements(const struct pairs *tags, struct buffer *out)
{
    for (size_t i = 0; i < tags->count; i++) {
        xml_open(out, "Tag");
        xml_put_text(out, "Key", tags->items[i].name);
        xml_put_text(out, "Value", tags->items[i].value);
        xml_close(out, "Tag");
    }
}

void tags_write_document(const struct pairs *tags, struct buffer *out)
{
    xml_open_document(out, "Tagging");
    xml_open(out, "TagSet");
    tags_write_elements(tags, out);
    xml_close(out, "TagSet");
    xml_close(out, "Tagging");
}

/* ---- In the catalog. Tags are only ever replaced as a whole, so unknown fields need not be kept. ---- */

struct stored_tags {
    tag_list tags;
};

static const struct field tag_fields[] = {FIELD(1, pair, name, .always = true), FIELD(2, pair, value)};
static SCHEMA(tag_schema, pair, tag_fields, "a tag");

static const struct field tags_fields[] = {REPEATED(1, stored_tags, tags, .schema = &tag_schema)};
static SCHEMA(tags_schema, stored_tags, tags_fields, "a bucket's tags");

void tags_encode(const struct pairs *tags, struct buffer *out)
{
    struct stored_tags stored = {{.items = (struct pair *)tags->items, .count = tags->count}};

    schema_encode(&tags_schema, &stored, out);
}

int tags_decode(struct slice stored, struct arena *arena, struct pairs *out, struct error *err)
{
    struct stored_tags decoded;

    if (schema_decode(&tags_schema, stored, arena, &decoded, err) < 0)
        return err->code;
    *out = (struct pairs){decoded.tags.items, decoded.tags.count};
    return 0;
}
