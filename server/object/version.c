#include "server/object/version.h"

#include "tarn/multipart.h"

enum {
    VERSION_ORDER = 1,
    VERSION_NONCE = 2,
    VERSION_IS_NULL = 3,
    VERSION_DELETE_MARKER = 4,
    VERSION_SIZE = 5,
    VERSION_ETAG = 6,
    VERSION_MODIFIED = 7,
    VERSION_NONCURRENT = 8,
    VERSION_CHECKSUM = 9,
    VERSION_CHECKSUM_TYPE = 10,
    VERSION_ATTRIBUTES = 11,
    VERSION_BODY = 12,
    VERSION_RAW_BYTES = 13,
    VERSION_BLOB = 14,
    VERSION_PAGE = 15,
    VERSION_PART_COUNT = 16,
    VERSION_UPLOAD = 17,
    VERSION_ID_ORDER = 18,
};
enum {
    PAGE_ID = 1,
    PAGE_BYTES = 2,
    PAGE_SIZE_FIELD = 3,
    PAGE_COVERS = 4,
    PAGE_PART_COUNT = 5,
};
enum {
    PART_NUMBER = 1,
    PART_SIZE = 2,
    PART_ETAG = 3,
    PART_CHECKSUM = 4,
    PART_MODIFIED = 5,
    PART_BLOB = 6,
    PART_RAW_BYTES = 7,
};

static void put_checksum(struct buffer *out, uint32_t number, const struct checksum *checksum)
{
    if (checksum->algorithm == CHECKSUM_NONE)
        return;
    size_t mark = field_begin_nested(out, number);
    buffer_add_byte(out, (uint8_t)checksum->algorithm);
    buffer_add(out, checksum_slice(checksum));
    field_end_nested(out, mark);
}

static void take_checksum(struct field_reader *in, struct checksum *out)
{
    struct slice bytes = field_bytes(in);

    if (bytes.size == 0 || bytes.data[0] > CHECKSUM_LAST_CHOICE ||
        !checksum_from_bytes(bytes.data[0], slice_skip(bytes, 1), out))
        in->damaged = true;
}

/* ---- Versions ---- */

static void put_page(struct buffer *out, const struct body_page *page)
{
    size_t mark = field_begin_nested(out, VERSION_PAGE);

    field_put_nonzero(out, PAGE_ID, page->id);
    field_put_nonempty(out, PAGE_BYTES, page->bytes);
    field_put_nonzero(out, PAGE_SIZE_FIELD, page->page_size);
    field_put_nonzero(out, PAGE_COVERS, page->covers);
    field_put_nonzero(out, PAGE_PART_COUNT, page->part_count);
    buffer_add(out, page->unknown.raw);
    field_end_nested(out, mark);
}

static void take_page(struct field_reader *outer, struct arena *arena, struct body_page *out)
{
    struct field_reader in = field_read(field_bytes(outer));

    while (field_next(&in))
        switch (in.number) {
        case PAGE_ID:
            out->id = field_u64(&in);
            break;
        case PAGE_BYTES:
            out->bytes = field_bytes(&in);
            break;
        case PAGE_SIZE_FIELD:
            out->page_size = field_u64(&in);
            break;
        case PAGE_COVERS:
            out->covers = field_at_most(&in, OBJECT_BYTES_MAX);
            break;
        case PAGE_PART_COUNT:
            out->part_count = (uint32_t)field_at_most(&in, PARTS_MAX);
            break;
        default:
            field_keep(&in, arena, &out->unknown);
        }
    outer->damaged |= in.damaged;
}

void version_encode(const struct version *version, struct buffer *out)
{
    field_put_nonzero(out, VERSION_ORDER, version->name.order);
    field_put_nonzero(out, VERSION_NONCE, version->name.nonce);
    field_put_nonzero(out, VERSION_ID_ORDER, version->name.id_order);
    field_put_nonzero(out, VERSION_IS_NULL, version->name.is_null);
    field_put_nonzero(out, VERSION_DELETE_MARKER, version->delete_marker);
    field_put_nonzero(out, VERSION_SIZE, version->size);
    field_put_nonempty(out, VERSION_ETAG, version->etag);
    field_put_nonzero(out, VERSION_MODIFIED, (uint64_t)version->modified_ms);
    field_put_nonzero(out, VERSION_NONCURRENT, (uint64_t)version->noncurrent_ms);
    put_checksum(out, VERSION_CHECKSUM, &version->checksum);
    field_put_nonzero(out, VERSION_CHECKSUM_TYPE, version->checksum_type);
    attributes_put(out, VERSION_ATTRIBUTES, &version->attributes);
    field_put_nonzero(out, VERSION_BODY, version->body);
    field_put_nonzero(out, VERSION_RAW_BYTES, version->raw_bytes);
    field_put_nonempty(out, VERSION_BLOB, version->blob);
    for (size_t i = 0; i < version->pages.count; i++)
        put_page(out, &version->pages.items[i]);
    field_put_nonzero(out, VERSION_PART_COUNT, version->part_count);
    field_put_nonempty(out, VERSION_UPLOAD, version->upload);
    buffer_add(out, version->unknown.raw);
}

/* Readers index by these sums, so they are checked once, here. */
static bool body_is_sound(const struct version *version)
{
    uint64_t covered = 0;
    uint64_t parts = 0;

    for (size_t i = 0; i < version->pages.count; i++) {
        covered += version->pages.items[i].covers;
        parts += version->pages.items[i].part_count;
    }
    if (parts != version->part_count)
        return false;
    switch (version->body) {
    case BODY_EMPTY:
        return version->size == 0 && version->pages.count == 0;
    case BODY_INLINE:
        return covered == version->size && version->pages.count == 1 && parts == 0;
    case BODY_BLOB:
        return version->blob.size > 0 && version->pages.count == 0;
    case BODY_PARTS:
        return covered == version->size && parts > 0 && version->upload.size == UPLOAD_ID_BYTES;
    }
    return false;
}

int version_decode(struct slice message, struct arena *arena, struct version *out, struct error *err)
{
    struct field_reader in = field_read(message);

    *out = (struct version){0};
    while (field_next(&in))
        switch (in.number) {
        case VERSION_ORDER:
            out->name.order = field_u64(&in);
            break;
        case VERSION_NONCE:
            out->name.nonce = field_u64(&in);
            break;
        case VERSION_ID_ORDER:
            out->name.id_order = field_u64(&in);
            break;
        case VERSION_IS_NULL:
            out->name.is_null = field_at_most(&in, 1);
            break;
        case VERSION_DELETE_MARKER:
            out->delete_marker = field_at_most(&in, 1);
            break;
        case VERSION_SIZE:
            out->size = field_at_most(&in, OBJECT_BYTES_MAX);
            break;
        case VERSION_ETAG:
            out->etag = field_bytes(&in);
            break;
        case VERSION_MODIFIED:
            out->modified_ms = (int64_t)field_u64(&in);
            break;
        case VERSION_NONCURRENT:
            out->noncurrent_ms = (int64_t)field_u64(&in);
            break;
        case VERSION_CHECKSUM:
            take_checksum(&in, &out->checksum);
            break;
        case VERSION_CHECKSUM_TYPE:
            out->checksum_type = (enum checksum_type)field_at_most(&in, CHECKSUM_COMPOSITE);
            break;
        case VERSION_ATTRIBUTES:
            attributes_take(&in, arena, &out->attributes);
            break;
        case VERSION_BODY:
            out->body = (enum body_kind)field_at_most(&in, BODY_PARTS);
            break;
        case VERSION_RAW_BYTES:
            out->raw_bytes = field_u64(&in);
            break;
        case VERSION_BLOB:
            out->blob = field_bytes(&in);
            break;
        case VERSION_PAGE:
            take_page(&in, arena, ARENA_PUSH(arena, &out->pages));
            break;
        case VERSION_PART_COUNT:
            out->part_count = (uint32_t)field_at_most(&in, PARTS_MAX);
            break;
        case VERSION_UPLOAD:
            out->upload = field_bytes(&in);
            break;
        default:
            field_keep(&in, arena, &out->unknown);
        }
    in.damaged |= !body_is_sound(out);
    return field_finish(&in, "a version", err);
}

uint64_t version_peek_order(struct slice message)
{
    struct field_reader in = field_read(message);

    while (field_next(&in))
        if (in.number == VERSION_ORDER)
            return field_u64(&in);
    return 0;
}

int unknown_check_understood(const struct unknown_fields *unknown, struct error *err)
{
    if (unknown->critical)
        return error_set(err, ERR_UNSUPPORTED, "the record was written by a newer tarn; upgrade this node");
    return 0;
}

int version_check_understood(const struct version *version, struct error *err)
{
    for (size_t i = 0; i < version->pages.count; i++)
        if (unknown_check_understood(&version->pages.items[i].unknown, err) < 0)
            return err->code;
    if (unknown_check_understood(&version->attributes.unknown, err) < 0)
        return err->code;
    return unknown_check_understood(&version->unknown, err);
}

struct object_info version_info(const struct version *version, bool is_latest)
{
    return (struct object_info){
        .version_id = version_name_text(&version->name),
        .is_null_version = version->name.is_null,
        .is_latest = is_latest,
        .delete_marker = version->delete_marker,
        .size = version->size,
        .etag = version->etag,
        .modified_ms = version->modified_ms,
        .noncurrent_ms = version->noncurrent_ms,
        .checksum = version->checksum,
        .checksum_type = version->checksum_type,
        .part_count = version->part_count,
        .attributes = version->attributes,
    };
}

/* ---- Parts ---- */

void part_encode(const struct part *part, struct buffer *out)
{
    field_put_uint(out, PART_NUMBER, part->info.number);
    field_put_nonzero(out, PART_SIZE, part->info.size);
    field_put_nonempty(out, PART_ETAG, part->info.etag);
    put_checksum(out, PART_CHECKSUM, &part->info.checksum);
    field_put_nonzero(out, PART_MODIFIED, (uint64_t)part->info.modified_ms);
    field_put_nonempty(out, PART_BLOB, part->blob);
    field_put_nonzero(out, PART_RAW_BYTES, part->raw_bytes);
    buffer_add(out, part->unknown.raw);
}

int part_decode(struct slice message, struct arena *arena, struct part *out, struct error *err)
{
    struct field_reader in = field_read(message);

    *out = (struct part){0};
    while (field_next(&in))
        switch (in.number) {
        case PART_NUMBER:
            out->info.number = (uint32_t)field_at_most(&in, PARTS_MAX);
            break;
        case PART_SIZE:
            out->info.size = field_at_most(&in, PART_BYTES_MAX);
            break;
        case PART_ETAG:
            out->info.etag = field_bytes(&in);
            break;
        case PART_CHECKSUM:
            take_checksum(&in, &out->info.checksum);
            break;
        case PART_MODIFIED:
            out->info.modified_ms = (int64_t)field_u64(&in);
            break;
        case PART_BLOB:
            out->blob = field_bytes(&in);
            break;
        case PART_RAW_BYTES:
            out->raw_bytes = field_u64(&in);
            break;
        default:
            field_keep(&in, arena, &out->unknown);
        }
    in.damaged |= (out->info.size == 0) != (out->blob.size == 0);
    return field_finish(&in, "a part", err);
}
