/* get.c - reading one version. A view fetches every page that its span needs when it opens, because pages
 * vanish as soon as the record changes. Blobs and ranges of extents do not: the view's pin holds them. */
#include <stdlib.h>

#include "server/object/history.h"
#include "server/object/record_cache.h"
#include "server/object/view.h"
#include "tarn/base/bytes.h"
#include "tarn/base/hash.h"
#include "tarn/object_many.h"

/* Enough for a small object whose row lies elsewhere, so that thousands of views take little. */
#define VIEW_ARENA_BYTES (2 * KIB)

/* One attempt at opening a view. */
struct opening {
    const struct object_query *query;
    struct object_view *view;
    struct arena *arena;
    struct page_source pages;
    struct version version;
    struct part **parts_by_page; /* those that were fetched */
};

/* Only an object's sole page comes with its row. Any other would cost each range one more call. */
static int read_parts(struct opening *opening, struct body_page page, struct part **out, struct error *err)
{
    const struct object_reader *reader = opening->view->reader;
    struct record_cache *cache = reader->objects->record_cache;
    uint64_t page_id = page.id;
    uint8_t id[EXTENT_ID_BYTES];

    if (page_id == 0 || opening->version.pages.count == 1)
        return body_read_parts(&opening->pages, &page, opening->arena, out, err);
    store_le64(id, reader->owner.bucket);
    store_le64(id + 8, hash_bytes(0, reader->owner.key));
    page.id = 0;

    bool cached = record_cache_get(cache, id, page_id, opening->arena, &page.bytes);

    if ((!cached && opening->pages.read(&opening->pages, page_id, opening->arena, &page.bytes, err) < 0) ||
        body_read_parts(&opening->pages, &page, opening->arena, out, err) < 0)
        return err->code;
    if (!cached)
        record_cache_put(cache, id, page_id, page.bytes);
    return 0;
}

static int fetch_parts(struct opening *opening, size_t page, const struct part **out, struct error *err)
{
    if (!opening->parts_by_page[page] &&
        read_parts(opening, opening->version.pages.items[page], &opening->parts_by_page[page], err) < 0)
        return err->code;
    *out = opening->parts_by_page[page];
    return 0;
}

static int locate_part(struct opening *opening, struct error *err)
{
    const struct version *version = &opening->version;
    struct object_view *view = opening->view;
    uint32_t number = opening->query->part_number;
    const struct part *parts = NULL;

    view->unsatisfiable = number < 1 || number > MAX(version->part_count, 1);
    if (view->unsatisfiable)
        return 0;
    if (version->part_count == 0) {
        view->part =
            (struct part_info){1, version->size, version->etag, version->checksum, version->modified_ms};
        view->size = version->size;
        return 0;
    }

    size_t index = number - 1;
    size_t page = 0;
    for (; index >= version->pages.items[page].part_count; page++) {
        index -= version->pages.items[page].part_count;
        view->offset += version->pages.items[page].covers;
    }
    if (fetch_parts(opening, page, &parts, err) < 0)
        return err->code;
    for (size_t i = 0; i < index; i++)
        view->offset += parts[i].info.size;
    view->part = parts[index].info;
    view->size = view->part.size;
    return 0;
}

static int locate_span(struct opening *opening, struct error *err)
{
    const struct object_query *query = opening->query;
    struct object_view *view = opening->view;
    uint64_t size = opening->version.size;

    switch (query->span) {
    case SPAN_WHOLE:
        view->size = size;
        break;
    case SPAN_RANGE:
        view->unsatisfiable = query->first >= size || query->first > query->last;
        if (!view->unsatisfiable) {
            view->offset = query->first;
            view->size = MIN(query->last, size - 1) - query->first + 1;
        }
        break;
    case SPAN_SUFFIX:
        view->size = MIN(query->suffix_size, size);
        view->offset = size - view->size;
        view->unsatisfiable = view->size == 0;
        break;
    case SPAN_PART:
        return locate_part(opening, err);
    }
    return 0;
}

static bool span_touches(const struct object_view *view, uint64_t start, uint64_t size)
{
    return size > 0 && start < view->offset + view->size && view->offset < start + size;
}

/* What the span shares with the object's `size` bytes from `start` on, counted from there. */
static struct blob_range share_of(const struct object_view *view, uint64_t start, uint64_t size)
{
    uint64_t from = MAX(start, view->offset);

    return (struct blob_range){.offset = from - start,
                               .size = MIN(start + size, view->offset + view->size) - from};
}

static int plan_blob(struct opening *opening, const struct part *part, uint64_t start, struct error *err)
{
    struct blob_range share = share_of(opening->view, start, part->info.size);
    struct blob *blob = ARENA_NEW(opening->arena, struct blob);

    if (blob_decode(part->blob, opening->arena, blob, err) < 0)
        return err->code;
    if (blob->layout.size != part->info.size)
        return error_set(err, ERR_CORRUPT, "a blob's size differs from the one in its record");
    range_reader_add_blob(opening->view->reader->ranges, blob, share.offset, share.size);
    return 0;
}

/* Plans to read what the span shares with a part that holds the object's bytes from `start` on. */
static int plan_part(struct opening *opening, const struct part *part, uint64_t start, struct error *err)
{
    const struct object_view *view = opening->view;

    if (!span_touches(view, start, part->info.size))
        return 0;
    if (part_check_understood(part, err) < 0)
        return err->code;
    if (part->blob.size > 0)
        return plan_blob(opening, part, start, err);
    for (size_t i = 0; i < part->ranges.count; start += part->ranges.items[i++].size) {
        const struct extent_range *range = &part->ranges.items[i];
        struct blob_range share = share_of(view, start, range->size);

        if (span_touches(view, start, range->size))
            range_reader_add_extent(view->reader->ranges, range->extent, range->offset + share.offset,
                                    share.size);
    }
    return 0;
}

static int plan_page(struct opening *opening, size_t page, uint64_t start, struct error *err)
{
    const struct part *parts = NULL;

    if (fetch_parts(opening, page, &parts, err) < 0)
        return err->code;
    for (size_t i = 0; i < opening->version.pages.items[page].part_count; i++) {
        if (plan_part(opening, &parts[i], start, err) < 0)
            return err->code;
        start += parts[i].info.size;
    }
    return 0;
}

static int plan_bytes(struct opening *opening, struct error *err)
{
    const struct version *version = &opening->version;
    const struct object_view *view = opening->view;
    struct part whole = body_as_part(version);
    struct slice bytes;
    uint64_t start = 0;

    if (version_check_understood(version, err) < 0)
        return err->code;
    if (version->body == BODY_INLINE) {
        if (body_read_inline(&opening->pages, version, opening->arena, &bytes, err) < 0)
            return err->code;
        view->reader->inline_bytes = bytes;
        object_view_seek(opening->view, view->offset, view->size);
        return 0;
    }
    view->reader->ranges =
        range_reader_new(view->reader->objects, view->reader->session, &view->reader->owner);
    if (version->body != BODY_PARTS)
        return plan_part(opening, &whole, 0, err);
    for (size_t page = 0; page < version->pages.count; page++) {
        uint64_t covers = version->pages.items[page].covers;

        if (span_touches(view, start, covers) && plan_page(opening, page, start, err) < 0)
            return err->code;
        start += covers;
    }
    return 0;
}

static int list_parts(struct opening *opening, struct error *err)
{
    const struct version *version = &opening->version;
    struct part_info *next = ARENA_ARRAY(opening->arena, struct part_info, version->part_count);

    opening->view->parts = next;
    for (size_t page = 0; page < version->pages.count; page++) {
        const struct part *parts = NULL;

        if (fetch_parts(opening, page, &parts, err) < 0)
            return err->code;
        for (size_t i = 0; i < version->pages.items[page].part_count; i++)
            *next++ = parts[i].info;
    }
    return 0;
}

int view_open_row(const struct object_query *query, const struct record *row, struct object_view *view,
                  struct error *err)
{
    struct session *session = view->reader->session;
    struct record_key key = object_key(session->bucket->id, query->key);
    struct object_record record;
    struct opening opening = {.query = query,
                              .view = view,
                              .arena = &view->reader->arena,
                              .pages = page_source_of_read(session, &key, row)};

    if (object_record_decode(row, opening.arena, &record, err) < 0)
        return err->code;

    int result = object_record_select(&record, &opening.pages, query->version_id, opening.arena,
                                      &opening.version, err);
    if (result == 0 || opening.version.delete_marker)
        view->info = version_info(&opening.version, opening.version.name.order == record.current.name.order);
    if (result < 0)
        return result;

    opening.parts_by_page = ARENA_ARRAY(opening.arena, struct part *, opening.version.pages.count);
    view->reader->version = opening.version;
    view->reader->parts_by_page = opening.parts_by_page;
    if (locate_span(&opening, err) < 0 ||
        (query->with_parts && opening.version.part_count > 0 && list_parts(&opening, err) < 0))
        return err->code;
    return query->with_bytes && view->size > 0 ? plan_bytes(&opening, err) : 0;
}

void view_begin(struct objects *objects, struct session *session, const struct object_query *query,
                struct object_view *view)
{
    struct object_reader *reader = view->reader = NEW(struct object_reader);

    reader->objects = objects;
    reader->session = session;
    arena_expect(&reader->arena, 1, query->key.size + VIEW_ARENA_BYTES);
    reader->owner =
        (struct blob_owner){.bucket = session->bucket->id, .key = arena_copy(&reader->arena, query->key)};
    if (query->with_bytes)
        reader->pin = read_pin_take(objects->gc_queue, session->bucket->id, query->key);
}

int object_open(struct objects *objects, struct session *session, const struct object_query *query,
                struct object_view *view, struct error *err)
{
    struct record_key key = object_key(session->bucket->id, query->key);
    struct record row;

    if (key_check(query->key, err) < 0)
        return err->code;
    for (int i = 0; i < REREADS_MAX; i++) {
        object_view_release(view);
        view_begin(objects, session, query, view);
        if (register_read(&session->caller, &key, view_read_flags(query), &view->reader->arena, &row, err) ==
                0 &&
            view_open_row(query, &row, view, err) == 0)
            return 0;
        if (!page_has_gone(err))
            return err->code;
    }
    return page_error_unsettled(err);
}

void object_view_seek(struct object_view *view, uint64_t offset, uint64_t size)
{
    struct object_reader *reader = view->reader;

    if (reader->ranges)
        range_reader_seek(reader->ranges, size > 0 ? offset - view->offset : 0, size);
    else
        reader->inline_left = slice_take(slice_skip(reader->inline_bytes, offset), size);
}

int object_view_next(struct object_view *view, struct slice *out, struct error *err)
{
    struct object_reader *reader = view->reader;

    objects_note_activity(reader->objects);
    if (reader->ranges)
        return range_reader_next(reader->ranges, out, err);
    *out = reader->inline_left;
    reader->inline_left = (struct slice){0};
    return 0;
}

void object_view_release(struct object_view *view)
{
    struct object_reader *reader = view->reader;

    if (reader) {
        range_reader_free(reader->ranges);
        read_pin_drop(reader->pin);
        arena_release(&reader->arena);
        free(reader);
    }
    *view = (struct object_view){0};
}
