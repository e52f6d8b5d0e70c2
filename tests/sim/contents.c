#include "tests/sim/contents.h"

#include "server/object/history.h"
#include "server/object/upload.h"
#include "tarn/base/bytes.h"
#include "tests/sim/table.h"
#include "tests/sim/values.h"
#include "tests/sim/world.h"

struct walk {
    struct contents contents;
    struct piece of_version;
};

static struct arena forever;
static struct table pages; /* by id */

void contents_note_page(struct slice key, struct slice bytes)
{
    struct slice id = slice_skip(key, key.size - sizeof(uint64_t));

    if (!table_get(&pages, id).data)
        table_set(&pages, id, bytes);
}

static int read_page(const struct page_source *source, uint64_t id, struct arena *arena, struct slice *out,
                     struct error *err)
{
    uint8_t key[sizeof id];

    (void)source, (void)arena;
    store_be64(key, id);
    *out = table_get(&pages, slice_of(key, sizeof key));
    return out->data ? 0 : error_set(err, ERR_CORRUPT, "no store ever had its page");
}

static const struct page_source all_pages = {.read = read_page};

static int note_part(void *context, const struct part *part, struct error *err)
{
    struct walk *walk = context;
    struct piece piece = walk->of_version;

    for (size_t i = 0; i < part->ranges.count; i++) {
        piece.range = part->ranges.items[i];
        *ARENA_PUSH(&forever, &walk->contents.pieces) = piece;
    }
    if (part->blob.size == 0)
        return 0;
    struct blob *blob = ARENA_NEW(&forever, struct blob);
    piece.blob = blob;
    *ARENA_PUSH(&forever, &walk->contents.pieces) = piece;
    return blob_decode(arena_copy(&forever, part->blob), &forever, blob, err);
}

static int note_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct walk *walk = context;

    (void)is_latest;
    if (version->delete_marker)
        return 1;
    walk->of_version = (struct piece){.value = value_of(&version->attributes),
                                      .frozen_until_us = version->frozen_until_us,
                                      .is_small = version_has_small_pieces(version)};
    return body_visit_parts(&all_pages, version, &arena, note_part, walk, err) < 0 ? err->code : 1;
}

static int read_object(const struct record *row, struct walk *walk, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct object_record record;

    if (object_record_decode(row, &arena, &record, err) < 0)
        return err->code;
    return object_record_walk(&record, &all_pages, UINT64_MAX, note_version, walk, err);
}

static int read_part(const struct record *row, struct walk *walk, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct part_record record;

    return part_record_decode(row, &arena, &record, err) < 0 ? err->code : note_part(walk, &record.part, err);
}

static int read_extent(struct record row, struct contents *out, struct error *err)
{
    row.value = arena_copy(&forever, row.value);
    if (extent_decode(&row, &forever, &out->extent, err) < 0 ||
        extent_read_blobs(&all_pages, &out->extent, &forever, &out->blobs, err) < 0)
        return err->code;
    return extent_read_referrers(&all_pages, &out->extent, &forever, &out->referrers, err);
}

struct contents contents_of(enum record_kind kind, const struct record *record)
{
    struct walk walk = {.contents.exists = record->exists};
    struct error err;

    if ((kind == RECORD_OBJECT && read_object(record, &walk, &err) < 0) ||
        (kind == RECORD_PART && read_part(record, &walk, &err) < 0) ||
        (kind == RECORD_EXTENT && read_extent(*record, &walk.contents, &err) < 0))
        world_fail("a record is unreadable: %s", err.message);
    return walk.contents;
}

const struct referrer *contents_referrer(const struct contents *extent, uint64_t bucket, struct slice key)
{
    for (size_t i = 0; i < extent->referrers.count; i++)
        if (extent->referrers.items[i].bucket == bucket && slice_equal(extent->referrers.items[i].key, key))
            return &extent->referrers.items[i];
    return NULL;
}
