/* range_reader.c - An extent's locations may be stale when they come from the cache, or go stale during a
 * long read. Their bytes then fail the blob's salted checksums, since no place on a drive is used twice. So
 * after a failure the reader asks the extents again, and goes on from the same byte if one has changed. */
#include "server/object/range_reader.h"

#include <stdlib.h>
#include <string.h>

#include "server/object/extent_record.h"
#include "server/object/record_cache.h"
#include "tarn/base/clock.h"
#include "tarn/repair_queue.h"

struct planned_range {
    const struct blob *blob; /* NULL for an extent's */
    uint8_t extent[EXTENT_ID_BYTES];
    uint64_t offset, size;
    const struct blob_owner *owner; /* of `blob` */
    uint8_t *into;                  /* for range_reader_read_all */
};

/* One of an extent's blobs, as the blob reader was given it. */
struct located_blob {
    struct blob blob;
    struct blob_owner owner;
    uint64_t page; /* that listed it */
    uint64_t end;  /* of its last range, in the whole read */
};

/* The extent that was consulted last, and the page. */
struct consulted {
    struct arena arena;
    uint8_t id[EXTENT_ID_BYTES];
    struct extent extent;
    struct arena page_arena;
    uint64_t page;
    struct extent_blobs blobs;
};

struct range_reader {
    struct objects *objects;
    struct session *session;
    const struct blob_owner *owner;
    VECTOR(struct planned_range) ranges;
    uint64_t size, delivered; /* a seek moves both */
    struct consulted consulted;

    /* Begun anew after a failure. */
    struct blob_reader *blobs;
    struct arena arena;
    VECTOR(struct located_blob *) located;
    uint64_t given;    /* to the blob reader, counted from the start of the whole read */
    size_t next_range; /* which has that byte, and where it starts */
    uint64_t next_start;
};

/* ---- Consulting an extent. Each read has a session of its own, which outlasts the key's bucket ---- */

static int read_page(const struct page_source *source, uint64_t id, struct arena *arena, struct slice *out,
                     struct error *err)
{
    struct objects *objects = source->context;
    SCOPED(session) session = {0};

    if (record_cache_get(objects->record_cache, source->key->name.data, id, arena, out))
        return 0;
    session_init(&session, objects->cluster);
    if (register_read_page(&session.caller, source->key, id, arena, out, err) < 0)
        return err->code;
    record_cache_put(objects->record_cache, source->key->name.data, id, *out);
    return 0;
}

static int fetch_row(struct objects *objects, const uint8_t id[EXTENT_ID_BYTES], struct arena *arena,
                     struct record *out, struct error *err)
{
    struct record_key key = extent_key(id);
    SCOPED(session) session = {0};

    session_init(&session, objects->cluster);
    if (register_read(&session.caller, &key, READ_EAGER_PAGE, arena, out, err) < 0)
        return err->code;
    if (out->eager_bytes.size > 0)
        record_cache_put(objects->record_cache, id, out->eager_page, out->eager_bytes);
    if (out->exists && !out->has_unknown_critical)
        record_cache_put(objects->record_cache, id, CACHED_ROW, out->value);
    return 0;
}

static void consulted_release(struct consulted *consulted)
{
    arena_release(&consulted->page_arena);
    arena_release(&consulted->arena);
    *consulted = (struct consulted){0};
}

static int consult(struct range_reader *reader, const uint8_t id[EXTENT_ID_BYTES], bool afresh,
                   struct error *err)
{
    struct consulted *consulted = &reader->consulted;
    struct record row = {.exists = true};
    struct extent extent;

    if (!afresh && consulted->extent.exists && memcmp(consulted->id, id, EXTENT_ID_BYTES) == 0)
        return 0;
    consulted_release(consulted);
    if ((afresh ||
         !record_cache_get(reader->objects->record_cache, id, CACHED_ROW, &consulted->arena, &row.value)) &&
        fetch_row(reader->objects, id, &consulted->arena, &row, err) < 0)
        return err->code;
    if (extent_decode(&row, &consulted->arena, &extent, err) < 0)
        return err->code;
    consulted->extent = extent;
    memcpy(consulted->id, id, EXTENT_ID_BYTES);
    return 0;
}

static int turn_to_page(struct range_reader *reader, const struct extent_page *page, struct error *err)
{
    struct consulted *consulted = &reader->consulted;
    struct record_key key = extent_key(consulted->id);
    struct page_source source = {.read = read_page, .context = reader->objects, .key = &key};

    if (consulted->page == page->id)
        return 0;
    arena_release(&consulted->page_arena);
    consulted->page = 0;
    consulted->blobs = (struct extent_blobs){0};
    if (extent_page_read_blobs(&source, page, &consulted->page_arena, &consulted->blobs, err) < 0)
        return err->code;
    consulted->page = page->id;
    return 0;
}

/* ---- Locating bytes ---- */

/* The blob reader knows a blob by its address, and keeps it beyond the life of the page. */
static int keep_blob(struct range_reader *reader, const struct extent_blob *entry, struct error *err)
{
    const struct consulted *consulted = &reader->consulted;
    const struct located_blob *last =
        reader->located.count > 0 ? reader->located.items[reader->located.count - 1] : NULL;
    SCOPED(buffer) encoded = {0};

    if (last && last->page == consulted->page &&
        memcmp(last->blob.layout.id, entry->blob.layout.id, sizeof entry->blob.layout.id) == 0)
        return 0;

    struct located_blob *located = ARENA_NEW(&reader->arena, struct located_blob);
    located->page = consulted->page;
    located->owner = extent_blob_owner(consulted->id, &consulted->extent, entry);
    located->owner.key = arena_copy(&reader->arena, located->owner.key);
    located->owner.upload = arena_copy(&reader->arena, located->owner.upload);
    blob_encode(&entry->blob, &encoded);
    if (blob_decode(arena_copy(&reader->arena, buffer_slice(&encoded)), &reader->arena, &located->blob, err) <
        0)
        return err->code;
    *ARENA_PUSH(&reader->arena, &reader->located) = located;
    return 0;
}

static const struct extent_span *find_span(const struct extent_blob *entry, uint64_t offset)
{
    for (size_t i = 0; i < entry->spans.count && entry->spans.items[i].offset <= offset; i++)
        if (offset - entry->spans.items[i].offset < entry->spans.items[i].size)
            return &entry->spans.items[i];
    return NULL;
}

/* Turns a range of the consulted extent into as much of it as lies together in one blob. 0 if it lacks that.
 */
static int locate_in_pages(struct range_reader *reader, struct blob_range *range, struct error *err)
{
    const struct consulted *consulted = &reader->consulted;

    for (size_t p = 0; p < consulted->extent.blob_pages.count; p++) {
        const struct extent_page *page = &consulted->extent.blob_pages.items[p];

        if (range->offset < page->start || range->offset >= page->end)
            continue;
        if (turn_to_page(reader, page, err) < 0)
            return err->code;
        for (size_t i = 0; i < consulted->blobs.count; i++) {
            const struct extent_span *span = find_span(&consulted->blobs.items[i], range->offset);

            if (!span)
                continue;
            if (keep_blob(reader, &consulted->blobs.items[i], err) < 0)
                return err->code;

            struct located_blob *located = reader->located.items[reader->located.count - 1];
            uint64_t skipped = range->offset - span->offset;
            *range = (struct blob_range){&located->blob, span->position + skipped,
                                         MIN(range->size, span->size - skipped)};
            located->end = reader->given + range->size;
            return 1;
        }
    }
    return 0;
}

static int locate(struct range_reader *reader, const uint8_t id[EXTENT_ID_BYTES], struct blob_range *range,
                  struct error *err)
{
    for (int i = 0; i < REREADS_MAX; i++) {
        bool afresh = i > 0;
        int found = consult(reader, id, afresh, err) < 0 ? err->code : locate_in_pages(reader, range, err);

        if (found > 0 || (found < 0 && !page_has_gone(err)))
            return found;
        if (found == 0 && afresh)
            return error_set(err, ERR_CORRUPT, "the extent that should hold the object's bytes lacks them");
    }
    return page_error_unsettled(err);
}

static int give_range(void *context, struct blob_range *out, struct error *err)
{
    struct range_reader *reader = context;

    if (reader->given == reader->size)
        return 0;
    while (reader->given - reader->next_start >= reader->ranges.items[reader->next_range].size)
        reader->next_start += reader->ranges.items[reader->next_range++].size;

    const struct planned_range *planned = &reader->ranges.items[reader->next_range];
    uint64_t skipped = reader->given - reader->next_start;
    *out = (struct blob_range){planned->blob, planned->offset + skipped,
                               MIN(planned->size - skipped, reader->size - reader->given)};
    if (!planned->blob && locate(reader, planned->extent, out, err) < 0)
        return err->code;
    reader->given += out->size;
    return 1;
}

/* ---- After a failure ---- */

/* 1 or 0. It brings the cache up to date on the way. If the extent cannot be read, that is the failure to
 * report: the shards may only have moved. Otherwise it leaves `err` as it is. */
static int has_moved(struct range_reader *reader, const struct located_blob *located, struct error *err)
{
    const struct extent_pages *pages = &reader->consulted.extent.blob_pages;
    struct error failure;

    if (consult(reader, located->owner.extent, true, &failure) < 0) {
        *err = failure;
        return err->code;
    }
    for (size_t i = 0; i < pages->count; i++)
        if (pages->items[i].id == located->page)
            return 0;
    return 1;
}

/* The blob reader fails only on the byte that is due. */
static bool failed_on_moved_blob(struct range_reader *reader, struct error *err)
{
    for (size_t i = 0; i < reader->located.count; i++)
        if (reader->located.items[i]->end > reader->delivered)
            return has_moved(reader, reader->located.items[i], err) > 0;
    return false;
}

static void report_damage(struct range_reader *reader, const struct blob *damaged)
{
    const struct blob_owner *owner = NULL;
    struct error ignored;

    if (!damaged)
        return;
    for (size_t i = 0; i < reader->ranges.count; i++)
        if (reader->ranges.items[i].blob == damaged)
            owner = reader->ranges.items[i].owner;
    for (size_t i = 0; i < reader->located.count; i++) {
        if (&reader->located.items[i]->blob != damaged)
            continue;
        if (has_moved(reader, reader->located.items[i], &ignored) > 0)
            return;
        owner = &reader->located.items[i]->owner;
    }
    repair_queue_add(reader->objects->gc_queue, owner, damaged, true);
}

static void stop_reading(struct range_reader *reader)
{
    if (reader->blobs)
        report_damage(reader, blob_reader_damaged_blob(reader->blobs));
    blob_reader_free(reader->blobs);
    arena_release(&reader->arena);
    reader->blobs = NULL;
    memset(&reader->located, 0, sizeof reader->located);
    reader->given = reader->delivered;
    reader->next_range = reader->next_start = 0;
}

/* ---- The reader ---- */

struct range_reader *range_reader_new(struct objects *objects, struct session *session,
                                      const struct blob_owner *owner)
{
    struct range_reader *reader = NEW(struct range_reader);

    reader->objects = objects;
    reader->session = session;
    reader->owner = owner;
    return reader;
}

void range_reader_add_blob(struct range_reader *reader, const struct blob *blob, uint64_t offset,
                           uint64_t size)
{
    *VECTOR_PUSH(&reader->ranges) =
        (struct planned_range){.blob = blob, .offset = offset, .size = size, .owner = reader->owner};
    reader->size += size;
}

void range_reader_add_extent(struct range_reader *reader, const uint8_t id[EXTENT_ID_BYTES], uint64_t offset,
                             uint64_t size)
{
    struct planned_range *last =
        reader->ranges.count > 0 ? &reader->ranges.items[reader->ranges.count - 1] : NULL;

    /* Parts that lie together are read in one run. */
    if (!last || last->blob || memcmp(last->extent, id, EXTENT_ID_BYTES) != 0 ||
        last->offset + last->size != offset) {
        last = VECTOR_PUSH(&reader->ranges);
        memcpy(last->extent, id, EXTENT_ID_BYTES);
        last->offset = offset;
    }
    last->size += size;
    reader->size += size;
}

int range_reader_next(struct range_reader *reader, struct slice *out, struct error *err)
{
    for (int i = 0; i < REREADS_MAX; i++) {
        if (!reader->blobs && blob_reader_new(reader->session, give_range, reader,
                                              reader->size - reader->delivered, &reader->blobs, err) < 0)
            return err->code;
        if (blob_reader_next(reader->blobs, out, err) == 0) {
            reader->delivered += out->size;
            return 0;
        }
        if (!failed_on_moved_blob(reader, err))
            return err->code;
        stop_reading(reader);
    }
    return page_error_unsettled(err);
}

void range_reader_seek(struct range_reader *reader, uint64_t offset, uint64_t size)
{
    reader->delivered = offset;
    reader->size = offset + size;
    stop_reading(reader);
    consulted_release(&reader->consulted);
}

size_t range_reader_bytes(const struct range_reader *reader)
{
    return sizeof *reader + reader->ranges.capacity * sizeof(struct planned_range);
}

void range_reader_free(struct range_reader *reader)
{
    if (!reader)
        return;
    stop_reading(reader);
    consulted_release(&reader->consulted);
    free(reader->ranges.items);
    free(reader);
}

/* ---- Reading for many others at once ---- */

void range_reader_add_read(struct range_reader *reader, const struct range_reader *from, uint64_t offset,
                           size_t size, uint8_t *into)
{
    for (const struct planned_range *whole = from->ranges.items; size > 0; whole++) {
        if (offset >= whole->size) {
            offset -= whole->size;
            continue;
        }

        struct planned_range *share = VECTOR_PUSH(&reader->ranges);

        *share = *whole;
        share->offset += offset;
        share->size = MIN(size, whole->size - offset);
        share->into = into;
        reader->size += share->size;
        into += share->size;
        size -= share->size;
        offset = 0;
    }
}

static int by_extent(const void *a, const void *b)
{
    const struct planned_range *first = a, *second = b;
    int order = memcmp(first->extent, second->extent, EXTENT_ID_BYTES);

    return order != 0 ? order : (first->offset > second->offset) - (first->offset < second->offset);
}

static int read_all_once(struct range_reader *reader, struct error *err)
{
    VECTOR(struct blob_read) reads = {0};
    const struct blob *damaged = NULL;

    while (reader->given < reader->size) {
        struct blob_read *read = ARENA_PUSH(&reader->arena, &reads);
        uint64_t start = reader->given;

        if (give_range(reader, &read->range, err) < 0)
            return err->code;
        read->into = reader->ranges.items[reader->next_range].into + (start - reader->next_start);
    }

    int status = blob_read_many(reader->session, reads.items, reads.count, &damaged, err);

    report_damage(reader, damaged);
    return status;
}

int range_reader_read_all(struct range_reader *reader, struct error *err)
{
    /* So each extent is consulted once. */
    qsort(reader->ranges.items, reader->ranges.count, sizeof(struct planned_range), by_extent);
    for (int i = 0; i < REREADS_MAX; i++) {
        bool any_moved = false;

        if (read_all_once(reader, err) == 0)
            return 0;

        int64_t deadline_ms = clock_monotonic_ms() + reader->session->caller.timeout_ms;

        for (size_t at = 0; at < reader->located.count && clock_monotonic_ms() < deadline_ms; at++)
            any_moved |= has_moved(reader, reader->located.items[at], err) > 0;
        if (!any_moved)
            return err->code;
        stop_reading(reader);
    }
    return page_error_unsettled(err);
}
