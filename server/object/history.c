#include "server/object/history.h"

#define RECORD_FORMAT "OOBJ"
#define HISTORY_FORMAT "OHIS"
#define FORMAT_VERSION 1

enum {
    RECORD_CURRENT = 1,
    RECORD_HISTORY_PAGE = 2,
    RECORD_NULL_ORDER = 3,
    RECORD_NONCURRENT_OBJECTS = 4,
    RECORD_NONCURRENT_BYTES = 5,
    RECORD_NONCURRENT_RAW_BYTES = 6,
    RECORD_LOST_FROM_ORDER = 7,
};
enum {
    PAGE_ID = 1,
    PAGE_OLDEST_ORDER = 2,
    PAGE_COUNT = 3,
    PAGE_BYTES = 4,
};
enum {
    HISTORY_VERSION = 1
};

static void put_history_page(struct buffer *out, const struct history_page *page)
{
    size_t mark = field_begin_nested(out, RECORD_HISTORY_PAGE);

    field_put_uint(out, PAGE_ID, page->id);
    field_put_uint(out, PAGE_OLDEST_ORDER, page->oldest_order);
    field_put_uint(out, PAGE_COUNT, page->count);
    field_put_uint(out, PAGE_BYTES, page->bytes);
    buffer_add(out, page->unknown.raw);
    field_end_nested(out, mark);
}

static void take_history_page(struct field_reader *outer, struct arena *arena, struct history_page *out)
{
    struct field_reader in = field_read(field_bytes(outer));

    while (field_next(&in))
        switch (in.number) {
        case PAGE_ID:
            out->id = field_u64(&in);
            break;
        case PAGE_OLDEST_ORDER:
            out->oldest_order = field_u64(&in);
            break;
        case PAGE_COUNT:
            out->count = field_u64(&in);
            break;
        case PAGE_BYTES:
            out->bytes = field_u64(&in);
            break;
        default:
            field_keep(&in, arena, &out->unknown);
        }
    outer->damaged |= in.damaged || out->id == 0 || out->count == 0;
}

void object_record_encode(const struct object_record *record, struct buffer *out)
{
    size_t sealed = field_begin_sealed(out, RECORD_FORMAT, FORMAT_VERSION);
    size_t nested = field_begin_nested(out, RECORD_CURRENT);

    version_encode(&record->current, out);
    field_end_nested(out, nested);
    for (size_t i = 0; i < record->history.count; i++)
        put_history_page(out, &record->history.items[i]);
    field_put_nonzero(out, RECORD_NULL_ORDER, record->null_order);
    field_put_nonzero(out, RECORD_NONCURRENT_OBJECTS, record->noncurrent_objects);
    field_put_nonzero(out, RECORD_NONCURRENT_BYTES, record->noncurrent_bytes);
    field_put_nonzero(out, RECORD_NONCURRENT_RAW_BYTES, record->noncurrent_raw_bytes);
    field_put_nonzero(out, RECORD_LOST_FROM_ORDER, record->lost_from_order);
    buffer_add(out, record->unknown.raw);
    field_end_sealed(out, sealed);
}

int object_record_decode(const struct record *row, struct arena *arena, struct object_record *out,
                         struct error *err)
{
    struct slice message;

    *out = (struct object_record){0};
    if (!row->exists)
        return 0;
    if (field_unseal(row->value, RECORD_FORMAT, FORMAT_VERSION, &message, err) < 0)
        return error_wrap(err, "an object's record");

    struct field_reader in = field_read(message);
    while (field_next(&in))
        switch (in.number) {
        case RECORD_CURRENT:
            if (version_decode(field_bytes(&in), arena, &out->current, err) < 0)
                return err->code;
            out->exists = true;
            break;
        case RECORD_HISTORY_PAGE:
            take_history_page(&in, arena, ARENA_PUSH(arena, &out->history));
            break;
        case RECORD_LOST_FROM_ORDER:
            out->lost_from_order = field_u64(&in);
            break;
        case RECORD_NULL_ORDER:
            out->null_order = field_u64(&in);
            break;
        case RECORD_NONCURRENT_OBJECTS:
            out->noncurrent_objects = field_u64(&in);
            break;
        case RECORD_NONCURRENT_BYTES:
            out->noncurrent_bytes = field_u64(&in);
            break;
        case RECORD_NONCURRENT_RAW_BYTES:
            out->noncurrent_raw_bytes = field_u64(&in);
            break;
        default:
            field_keep(&in, arena, &out->unknown);
        }
    out->unknown.critical |= row->has_unknown_critical;
    in.damaged |= !out->exists;
    return field_finish(&in, "an object's record", err);
}

int object_record_check_understood(const struct object_record *record, struct error *err)
{
    for (size_t i = 0; i < record->history.count; i++)
        if (unknown_check_understood(&record->history.items[i].unknown, err) < 0)
            return err->code;
    if (version_check_understood(&record->current, err) < 0)
        return err->code;
    return unknown_check_understood(&record->unknown, err);
}

const struct version *object_record_live(const struct object_record *record)
{
    return record->exists && !record->current.delete_marker ? &record->current : NULL;
}

void history_page_encode(const struct history_entry *entries, size_t count, struct slice unknown,
                         struct buffer *out)
{
    size_t mark = field_begin_sealed(out, HISTORY_FORMAT, FORMAT_VERSION);

    for (size_t i = 0; i < count; i++)
        field_put_bytes(out, HISTORY_VERSION, entries[i].encoded);
    buffer_add(out, unknown);
    field_end_sealed(out, mark);
}

int history_page_read(const struct page_source *source, const struct history_page *page, struct arena *arena,
                      struct history_entries *entries, struct error *err)
{
    size_t before = entries->count;
    struct slice sealed;
    struct slice message;

    if (source->read(source, page->id, arena, &sealed, err) < 0 ||
        field_unseal(sealed, HISTORY_FORMAT, FORMAT_VERSION, &message, err) < 0)
        return err->code;

    struct field_reader in = field_read(message);
    while (field_next(&in)) {
        if (in.number != HISTORY_VERSION) {
            field_keep(&in, arena, &entries->unknown);
            continue;
        }
        struct history_entry *entry = ARENA_PUSH(arena, entries);
        entry->encoded = field_bytes(&in);
        entry->order = version_peek_order(entry->encoded);
        in.damaged |= entry->order == 0;
    }
    in.damaged |= entries->count - before != page->count;
    return field_finish(&in, "a page of versions", err);
}

size_t history_page_of(const struct object_record *record, uint64_t order)
{
    size_t index = 0;

    while (index < record->history.count && record->history.items[index].oldest_order > order)
        index++;
    return index;
}

static int find_by_order(const struct object_record *record, const struct page_source *source, uint64_t order,
                         struct arena *arena, struct version *out, struct error *err)
{
    struct history_entries entries = {0};

    if (order >= record->current.name.order) {
        *out = record->current;
        return order == record->current.name.order;
    }
    size_t index = history_page_of(record, order);
    if (index == record->history.count)
        return 0;
    if (history_page_read(source, &record->history.items[index], arena, &entries, err) < 0)
        return err->code;
    for (size_t i = 0; i < entries.count; i++)
        if (entries.items[i].order == order)
            return version_decode(entries.items[i].encoded, arena, out, err) < 0 ? err->code : 1;
    return 0;
}

static bool has_id(const struct version *version, const struct version_name *name)
{
    return version->name.is_null == name->is_null &&
           (name->is_null || (version_id_order(&version->name) == version_id_order(name) &&
                              version->name.nonce == name->nonce));
}

static int order_in_page(const struct history_page *page, const struct page_source *source,
                         const struct version_name *name, uint64_t *order, struct error *err)
{
    SCOPED(arena) scratch = {0};
    struct history_entries entries = {0};

    if (history_page_read(source, page, &scratch, &entries, err) < 0)
        return err->code;
    for (size_t i = entries.count; i > 0 && *order == 0; i--) {
        struct version version;

        if (entries.items[i - 1].order <= name->order)
            continue;
        if (version_decode(entries.items[i - 1].encoded, &scratch, &version, err) < 0)
            return err->code;
        if (has_id(&version, name))
            *order = version.name.order;
    }
    return 0;
}

/* A version whose id was chosen beforehand lies above the order in its id, past those written meanwhile. */
static int find_above(const struct object_record *record, const struct page_source *source,
                      const struct version_name *name, struct arena *arena, struct version *out,
                      struct error *err)
{
    uint64_t order = has_id(&record->current, name) ? record->current.name.order : 0;
    size_t pages = history_page_of(record, name->order) + 1;

    for (size_t i = MIN(pages, record->history.count); i > 0 && order == 0; i--)
        if (order_in_page(&record->history.items[i - 1], source, name, &order, err) < 0)
            return err->code;
    return order == 0 ? 0 : find_by_order(record, source, order, arena, out, err);
}

int object_record_find(const struct object_record *record, const struct page_source *source,
                       const struct version_name *name, struct arena *arena, struct version *out,
                       struct error *err)
{
    struct version version = {0};

    if (!record->exists)
        return 0;
    if (!name) {
        *out = record->current;
        return 1;
    }
    int found =
        find_by_order(record, source, name->is_null ? record->null_order : name->order, arena, &version, err);
    if (found > 0 && has_id(&version, name)) {
        *out = version;
        return 1;
    }
    if (found < 0)
        return found;
    return name->is_null ? 0 : find_above(record, source, name, arena, out, err);
}

int object_record_select(const struct object_record *record, const struct page_source *source,
                         struct slice version_id, struct arena *arena, struct version *out, struct error *err)
{
    struct version_name name = {0};
    bool by_id = version_id.data != NULL;

    if (by_id && version_name_parse(version_id, &name, err) < 0)
        return err->code;

    int found = object_record_find(record, source, by_id ? &name : NULL, arena, out, err);
    if (found < 0)
        return found;
    if (found && !out->delete_marker)
        return 0;
    if (!by_id)
        return error_set_reason(err, ERR_NOT_FOUND, S3_NO_SUCH_KEY, "The specified key does not exist.");
    if (found)
        return error_set_reason(err, ERR_NOT_FOUND, S3_METHOD_NOT_ALLOWED,
                                "That version is a delete marker.");
    return error_set_reason(err, ERR_NOT_FOUND, S3_NO_SUCH_VERSION, "The specified version does not exist.");
}

static int walk_page(const struct history_page *page, const struct page_source *source, uint64_t below,
                     version_visitor *visit, void *context, struct error *err)
{
    SCOPED(arena) scratch = {0};
    struct history_entries entries = {0};
    int more = 1;

    if (history_page_read(source, page, &scratch, &entries, err) < 0)
        return err->code;
    for (size_t i = 0; i < entries.count && more > 0; i++) {
        struct version version;

        if (entries.items[i].order >= below)
            continue;
        if (version_decode(entries.items[i].encoded, &scratch, &version, err) < 0)
            return err->code;
        version.unknown.critical |= entries.unknown.critical;
        more = visit(context, &version, false, err);
    }
    return more;
}

int object_record_walk(const struct object_record *record, const struct page_source *source, uint64_t below,
                       version_visitor *visit, void *context, struct error *err)
{
    int more = 1;

    if (record->exists && record->current.name.order < below)
        more = visit(context, &record->current, true, err);
    for (size_t i = 0; i < record->history.count && more > 0; i++)
        if (record->history.items[i].oldest_order < below)
            more = walk_page(&record->history.items[i], source, below, visit, context, err);
    return MIN(more, 0);
}
