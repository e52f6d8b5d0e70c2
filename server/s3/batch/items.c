#include "server/s3/batch/items.h"

#include "tarn/base/json.h"
#include "tarn/object.h"
#include "tarn/s3_error.h"

#define TAG_BYTES_MAX 1024 /* of an ETag or a version id */

static const char *const item_members[] = {"key", "version_id", "etag", "member", "offset", "length", NULL};

static int fail_too_many(struct error *err)
{
    return s3_fail(err, S3_INVALID_ARGUMENT, "A batch may have at most %d items", BATCH_ITEMS_MAX);
}

/* jansson builds the whole tree first, and three bytes of JSON can cost it hundreds. */
static bool has_too_many_values(struct slice body)
{
    size_t containers = 0, commas = 0;
    bool quoted = false;

    for (size_t i = 0; i < body.size; i++) {
        uint8_t byte = body.data[i];

        if (byte == '"')
            quoted = !quoted;
        else if (quoted)
            i += byte == '\\';
        else if (byte == '{' || byte == '[')
            containers++;
        else
            commas += byte == ',';
    }
    return containers > BATCH_ITEMS_MAX + 2 || commas > BATCH_ITEMS_MAX * (COUNT_OF(item_members) - 1);
}

static const json_t *member_of(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);

    return json_is_null(value) ? NULL : value;
}

static int parse_text(const json_t *object, const char *name, size_t bytes_max, struct arena *arena,
                      struct slice *out, struct error *err)
{
    const json_t *value = member_of(object, name);

    if (!value)
        return 0;
    if (json_string_length(value) == 0 || json_string_length(value) > bytes_max)
        return s3_fail(err, S3_INVALID_ARGUMENT, "\"%s\" must be a string of 1 to %zu bytes", name,
                       bytes_max);
    *out = arena_copy(arena, slice_of(json_string_value(value), json_string_length(value)));
    return 0;
}

static int parse_item(const json_t *object, struct arena *arena, struct batch_item *item, struct error *err)
{
    const json_t *offset = member_of(object, "offset"), *length = member_of(object, "length");
    const char *unknown = json_unknown_member(object, item_members);

    if (unknown)
        return s3_fail(err, S3_INVALID_ARGUMENT, "\"%.64s\" is not a member of an item", unknown);
    if (!member_of(object, "key"))
        return s3_fail(err, S3_INVALID_ARGUMENT, "it must be an object with a \"key\"");
    if (json_string_length(member_of(object, "key")) > OBJECT_KEY_BYTES_MAX)
        return s3_fail(err, S3_KEY_TOO_LONG, "its key is longer than %d bytes", OBJECT_KEY_BYTES_MAX);
    if (offset && !json_is_integer(offset))
        return s3_fail(err, S3_INVALID_ARGUMENT, "\"offset\" must be an integer");
    if (length && (!json_is_integer(length) || json_integer_value(length) < 0))
        return s3_fail(err, S3_INVALID_ARGUMENT, "\"length\" must be an integer, and not negative");
    item->offset = json_integer_value(offset);
    item->length = length ? (uint64_t)json_integer_value(length) : UINT64_MAX;
    if (parse_text(object, "key", OBJECT_KEY_BYTES_MAX, arena, &item->key, err) < 0 ||
        parse_text(object, "version_id", TAG_BYTES_MAX, arena, &item->version_id, err) < 0 ||
        parse_text(object, "etag", TAG_BYTES_MAX, arena, &item->etag, err) < 0)
        return err->code;
    return parse_text(object, "member", BATCH_MEMBER_BYTES_MAX, arena, &item->member, err);
}

static int parse_root(const json_t *root, struct arena *arena, struct batch_items *out, struct error *err)
{
    const char *unknown = json_unknown_member(root, (const char *const[]){"items", "on_error", NULL});
    const json_t *items = member_of(root, "items");
    struct slice on_error = slice_from(json_text_of(root, "on_error"));

    if (unknown)
        return s3_fail(err, S3_INVALID_ARGUMENT, "\"%.64s\" is not a member of a batch", unknown);
    if (!json_is_array(items))
        return s3_fail(err, S3_INVALID_ARGUMENT, "A batch must be an object with a list of \"items\"");
    if (json_array_size(items) > BATCH_ITEMS_MAX)
        return fail_too_many(err);
    out->errors_are_entries = slice_is(on_error, "entry");
    if (member_of(root, "on_error") && !out->errors_are_entries && !slice_is(on_error, "fail"))
        return s3_fail(err, S3_INVALID_ARGUMENT, "\"on_error\" must be \"fail\" or \"entry\"");
    out->count = json_array_size(items);
    out->items = ARENA_ARRAY(arena, struct batch_item, out->count);
    for (size_t i = 0; i < out->count; i++)
        if (parse_item(json_array_get(items, i), arena, &out->items[i], err) < 0)
            return error_wrap(err, "Item %zu", i);
    return 0;
}

int batch_items_parse(struct slice body, struct arena *arena, struct batch_items *out, struct error *err)
{
    json_error_t failure;

    slice_remove_prefix(&body, SLICE("\xef\xbb\xbf"));
    if (has_too_many_values(body))
        return fail_too_many(err);

    json_auto_t *root = json_loadb((const char *)body.data, body.size, JSON_REJECT_DUPLICATES, &failure);

    if (root)
        return parse_root(root, arena, out, err);
    if (json_error_code(&failure) == json_error_null_character)
        return s3_fail(err, S3_INVALID_ARGUMENT, "A batch cannot name anything that contains NUL");
    return s3_fail(err, S3_INVALID_ARGUMENT, "The batch is not JSON in UTF-8: line %d, column %d: %s",
                   failure.line, failure.column, failure.text);
}

struct byte_range batch_item_clip(const struct batch_item *item, uint64_t size)
{
    uint64_t offset =
        item->offset < 0 ? size - MIN(0 - (uint64_t)item->offset, size) : MIN((uint64_t)item->offset, size);

    return (struct byte_range){offset, MIN(item->length, size - offset)};
}
