#include "server/object/body.h"

#define INLINE_FORMAT "OINL"
#define PARTS_FORMAT "OPTS"
#define FORMAT_VERSION 1

/* Both formats have one field. In a page of parts it repeats. */
enum {
    PAGE_CONTENT = 1
};

static int read_from_round(const struct page_source *source, uint64_t id, struct arena *arena,
                           struct slice *out, struct error *err)
{
    (void)arena;
    return round_read_page(source->context, id, out, err);
}

struct page_source page_source_of_round(struct round *round)
{
    return (struct page_source){.read = read_from_round, .context = round};
}

static int read_from_stores(const struct page_source *source, uint64_t id, struct arena *arena,
                            struct slice *out, struct error *err)
{
    if (id == source->record->eager_page && source->record->eager_bytes.size > 0) {
        *out = source->record->eager_bytes;
        return 0;
    }
    return register_read_page(source->context, source->key, id, arena, out, err);
}

struct page_source page_source_of_read(struct session *session, const struct record_key *key,
                                       const struct record *record)
{
    return (struct page_source){read_from_stores, &session->caller, key, record};
}

bool page_has_gone(const struct error *err)
{
    return err->code == ERR_NOT_FOUND && err->reason == S3_NO_REASON;
}

int page_error_unsettled(struct error *err)
{
    return error_set(err, ERR_UNAVAILABLE, "a page of the record cannot be found, or it changes too fast");
}

static int body_page_read(const struct page_source *source, const struct body_page *page, struct arena *arena,
                          struct slice *out, struct error *err)
{
    if (page->id != 0)
        return source->read(source, page->id, arena, out, err);
    *out = page->bytes;
    return 0;
}

int body_loosen(const struct page_source *source, struct arena *arena, struct version *version,
                struct error *err)
{
    struct body_page *pages = ARENA_ARRAY(arena, struct body_page, version->pages.count);

    for (size_t i = 0; i < version->pages.count; i++) {
        pages[i] = version->pages.items[i];
        if (body_page_read(source, &version->pages.items[i], arena, &pages[i].bytes, err) < 0)
            return err->code;
        pages[i].id = 0;
    }
    version->pages.items = pages;
    version->pages.capacity = version->pages.count;
    return 0;
}

static struct body_page *add_loose_page(struct version *version, const struct buffer *sealed,
                                        struct arena *arena)
{
    struct body_page *page = ARENA_PUSH(arena, &version->pages);

    page->bytes = arena_copy(arena, buffer_slice(sealed));
    page->page_size = sealed->size;
    return page;
}

void body_set_inline(struct version *version, struct slice bytes, struct arena *arena)
{
    SCOPED(buffer) sealed = {0};
    size_t mark = field_begin_sealed(&sealed, INLINE_FORMAT, FORMAT_VERSION);

    field_put_bytes(&sealed, PAGE_CONTENT, bytes);
    field_end_sealed(&sealed, mark);
    add_loose_page(version, &sealed, arena)->covers = bytes.size;
    version->body = BODY_INLINE;
    version->size = bytes.size;
}

static void add_page_of_parts(struct version *version, const struct part *parts, size_t count,
                              struct arena *arena)
{
    SCOPED(buffer) sealed = {0};
    size_t mark = field_begin_sealed(&sealed, PARTS_FORMAT, FORMAT_VERSION);
    uint64_t covers = 0;

    for (size_t i = 0; i < count; i++) {
        size_t nested = field_begin_nested(&sealed, PAGE_CONTENT);
        part_encode(&parts[i], &sealed);
        field_end_nested(&sealed, nested);
        covers += parts[i].info.size;
        version->raw_bytes += parts[i].raw_bytes;
    }
    field_end_sealed(&sealed, mark);

    struct body_page *page = add_loose_page(version, &sealed, arena);
    page->covers = covers;
    page->part_count = (uint32_t)count;
    version->size += covers;
}

void body_set_parts(struct version *version, const struct part *parts, size_t count, struct arena *arena)
{
    version->body = BODY_PARTS;
    version->part_count = (uint32_t)count;
    for (size_t first = 0; first < count; first += PARTS_PER_PAGE)
        add_page_of_parts(version, parts + first, MIN(count - first, PARTS_PER_PAGE), arena);
}

static int open_page(const struct page_source *source, const struct body_page *page, const char *format,
                     struct arena *arena, struct field_reader *out, struct error *err)
{
    struct slice sealed;
    struct slice message;

    if (body_page_read(source, page, arena, &sealed, err) < 0 ||
        field_unseal(sealed, format, FORMAT_VERSION, &message, err) < 0)
        return err->code;
    *out = field_read(message);
    return 0;
}

int body_read_inline(const struct page_source *source, const struct version *version, struct arena *arena,
                     struct slice *out, struct error *err)
{
    struct field_reader in = {0};

    if (open_page(source, &version->pages.items[0], INLINE_FORMAT, arena, &in, err) < 0)
        return err->code;
    *out = (struct slice){0};
    while (field_next(&in))
        if (in.number == PAGE_CONTENT)
            *out = field_bytes(&in);
    in.damaged |= out->size != version->size;
    return field_finish(&in, "an inline object", err);
}

int body_read_parts(const struct page_source *source, const struct body_page *page, struct arena *arena,
                    struct part **out, struct error *err)
{
    struct part *parts = ARENA_ARRAY(arena, struct part, page->part_count);
    struct field_reader in = {0};
    uint64_t covered = 0;
    size_t count = 0;
    bool critical = false;

    *out = parts;
    if (open_page(source, page, PARTS_FORMAT, arena, &in, err) < 0)
        return err->code;
    while (field_next(&in)) {
        if (in.number != PAGE_CONTENT)
            critical |= in.critical;
        else if (count == page->part_count)
            in.damaged = true;
        else if (part_decode(field_bytes(&in), arena, &parts[count], err) < 0)
            return err->code;
        else
            covered += parts[count++].info.size;
    }
    for (size_t i = 0; i < count; i++)
        parts[i].unknown.critical |= critical;
    in.damaged |= count != page->part_count || covered != page->covers;
    return field_finish(&in, "a list of parts", err);
}

static int visit_blob(struct slice encoded, uint32_t part, struct arena *arena, blob_visitor *visit,
                      void *context, struct error *err)
{
    if (encoded.size == 0)
        return 0;

    struct blob *blob = ARENA_NEW(arena, struct blob);
    if (blob_decode(encoded, arena, blob, err) < 0 || unknown_check_understood(&blob->unknown, err) < 0 ||
        unknown_check_understood(&blob->layout.unknown, err) < 0)
        return err->code;
    return visit(context, part, blob, err);
}

int body_visit_blobs(const struct page_source *source, const struct version *version, struct arena *arena,
                     blob_visitor *visit, void *context, struct error *err)
{
    if (version_check_understood(version, err) < 0)
        return err->code;
    if (version->body != BODY_PARTS)
        return visit_blob(version->blob, 0, arena, visit, context, err);

    for (size_t p = 0; p < version->pages.count; p++) {
        const struct body_page *page = &version->pages.items[p];
        struct part *parts;

        if (body_read_parts(source, page, arena, &parts, err) < 0)
            return err->code;
        for (size_t i = 0; i < page->part_count; i++)
            if (unknown_check_understood(&parts[i].unknown, err) < 0 ||
                visit_blob(parts[i].blob, parts[i].info.number, arena, visit, context, err) < 0)
                return err->code;
    }
    return 0;
}
