#include "server/object/extent_record.h"

#include <string.h>

#include "tarn/base/hash.h"

/* ---- The row ---- */

static int check_page(const void *page, struct error *err)
{
    return unknown_check_understood(&((const struct extent_page *)page)->unknown, err);
}

static const struct field page_fields[] = {
    FIELD(1, extent_page, id),
    FIELD(2, extent_page, start),
    FIELD(3, extent_page, end),
    FIELD(4, extent_page, count),
};
static SCHEMA(page_schema, extent_page, page_fields, "an extent's page",
              .unknown = KEPT_IN(extent_page, unknown), .check = check_page);

static const struct field extent_fields[] = {
    FIELD(1, extent, closed),
    FIELD(2, extent, profile.k, .max = PROFILE_SHARDS_MAX),
    FIELD(3, extent, profile.m, .max = PROFILE_SHARDS_MAX),
    FIELD(4, extent, source, .schema = &blob_owner_schema),
    FIELD(5, extent, expiry_us, .max = INT64_MAX),
    FIELD(6, extent, end, .max = INT64_MAX),
    FIELD(7, extent, held, .codec = &intervals_codec),
    FIELD(8, extent, raw_bytes),
    REPEATED(9, extent, blob_pages, .schema = &page_schema),
    REPEATED(10, extent, referrer_pages, .schema = &page_schema),
};
SCHEMA(extent_schema, extent, extent_fields, "an extent's record", .format = "OEXT",
       .unknown = KEPT_IN(extent, unknown));

int extent_check_key(const struct record_key *key, struct error *err)
{
    if (key->name.size != EXTENT_ID_BYTES)
        return error_set(err, ERR_CORRUPT, "an extent's id has %zu bytes", key->name.size);
    return 0;
}

int extent_decode(const struct record *row, struct arena *arena, struct extent *out, struct error *err)
{
    *out = (struct extent){.exists = row->exists, .unknown.critical = row->has_unknown_critical};
    if ((row->exists && schema_decode_more(&extent_schema, row->value, arena, out, err) < 0) ||
        unknown_check_understood(&out->source.unknown, err) < 0)
        return err->code;
    return unknown_check_understood(&out->unknown, err);
}

/* ---- Pages of blobs ---- */

static void put_blob(const void *blob, struct buffer *out)
{
    blob_encode(blob, out);
}

/* A blob that cannot be decoded may be a newer tarn's. Either way it is neither read nor freed. */
static bool take_blob(struct slice bytes, struct arena *arena, void *blob)
{
    struct error ignored;

    return blob_decode(bytes, arena, blob, &ignored) == 0;
}

static const struct codec blob_codec = {put_blob, take_blob};

static const struct field span_fields[] = {
    FIELD(1, extent_span, offset, .max = INT64_MAX),
    FIELD(2, extent_span, size, .max = BLOB_BYTES_MAX),
    FIELD(3, extent_span, position, .max = BLOB_BYTES_MAX),
};
static SCHEMA(span_schema, extent_span, span_fields, "a span of an extent");

static int check_blob(const void *value, struct error *err)
{
    const struct extent_blob *entry = value;

    if (!entry->blob.shards || entry->spans.count == 0)
        return error_set(err, ERR_CORRUPT, "an extent lists a blob that has no shards or no spans");
    if (unknown_check_understood(&entry->blob.unknown, err) < 0 ||
        unknown_check_understood(&entry->blob.layout.unknown, err) < 0)
        return err->code;
    return unknown_check_understood(&entry->unknown, err);
}

static const struct field blob_fields[] = {
    FIELD(1, extent_blob, blob, .codec = &blob_codec),
    REPEATED(2, extent_blob, spans, .schema = &span_schema),
    FIELD(3, extent_blob, adopted),
    FIELD(4, extent_blob, part),
};
static SCHEMA(blob_schema, extent_blob, blob_fields, "an extent's blob",
              .unknown = KEPT_IN(extent_blob, unknown), .check = check_blob);

static const struct field blobs_fields[] = {
    FIELD_OF_ALL(1, .repeated = true, .size = sizeof(struct extent_blob), .schema = &blob_schema)};
SCHEMA(extent_blobs_schema, extent_blobs, blobs_fields, "a page of an extent's blobs", .format = "OXBL");

static int check_count(const struct extent_page *page, size_t count, struct error *err)
{
    if (count != page->count)
        return error_set(err, ERR_CORRUPT, "an extent's page is not the one that its record describes");
    return 0;
}

int extent_page_read_blobs(const struct page_source *source, const struct extent_page *page,
                           struct arena *arena, struct extent_blobs *out, struct error *err)
{
    size_t before = out->count;
    struct slice sealed;

    if (source->read(source, page->id, arena, &sealed, err) < 0 ||
        schema_decode_more(&extent_blobs_schema, sealed, arena, out, err) < 0)
        return err->code;
    return check_count(page, out->count - before, err);
}

int extent_read_blobs(const struct page_source *source, const struct extent *extent, struct arena *arena,
                      struct extent_blobs *out, struct error *err)
{
    for (size_t i = 0; i < extent->blob_pages.count; i++)
        if (extent_page_read_blobs(source, &extent->blob_pages.items[i], arena, out, err) < 0)
            return err->code;
    return 0;
}

struct blob_owner extent_owner(const uint8_t id[EXTENT_ID_BYTES])
{
    struct blob_owner owner = {.bucket = EXTENTS_BUCKET, .has_extent = true};

    memcpy(owner.extent, id, sizeof owner.extent);
    return owner;
}

struct blob_owner extent_blob_owner(const uint8_t id[EXTENT_ID_BYTES], const struct extent *extent,
                                    const struct extent_blob *blob)
{
    struct blob_owner owner = extent_owner(id);

    if (blob->adopted) {
        owner.bucket = extent->source.bucket;
        owner.key = extent->source.key;
        owner.upload = extent->source.upload;
        owner.part = blob->part;
    }
    return owner;
}

/* ---- Pages of referrers ---- */

static int check_referrer(const void *referrer, struct error *err)
{
    return unknown_check_understood(&((const struct referrer *)referrer)->unknown, err);
}

static const struct field referrer_fields[] = {
    FIELD(1, referrer, bucket),
    FIELD(2, referrer, key, .max = OBJECT_KEY_BYTES_MAX),
    FIELD(3, referrer, ranges, .codec = &intervals_codec),
    REPEATED(4, referrer, uploads, .max = UPLOAD_ID_BYTES),
    FIELD(5, referrer, expiry_us, .max = INT64_MAX),
};
static SCHEMA(referrer_schema, referrer, referrer_fields, "an extent's referrer",
              .unknown = KEPT_IN(referrer, unknown), .check = check_referrer);

static const struct field referrers_fields[] = {
    FIELD_OF_ALL(1, .repeated = true, .size = sizeof(struct referrer), .schema = &referrer_schema)};
SCHEMA(referrers_schema, referrers, referrers_fields, "a page of an extent's referrers", .format = "OXRF");

uint64_t referrer_hash(uint64_t bucket, struct slice key)
{
    return hash_bytes(bucket, key);
}

size_t referrer_page_of(const struct extent *extent, uint64_t hash)
{
    size_t index = 0;

    while (index + 1 < extent->referrer_pages.count && extent->referrer_pages.items[index + 1].start <= hash)
        index++;
    return index;
}

int extent_page_read_referrers(const struct page_source *source, const struct extent_page *page,
                               struct arena *arena, struct referrers *out, struct error *err)
{
    size_t before = out->count;
    struct slice sealed;

    if (source->read(source, page->id, arena, &sealed, err) < 0 ||
        schema_decode_more(&referrers_schema, sealed, arena, out, err) < 0)
        return err->code;
    for (size_t i = before; i < out->count; i++)
        out->items[i].hash = referrer_hash(out->items[i].bucket, out->items[i].key);
    return check_count(page, out->count - before, err);
}

int extent_read_referrers(const struct page_source *source, const struct extent *extent, struct arena *arena,
                          struct referrers *out, struct error *err)
{
    for (size_t i = 0; i < extent->referrer_pages.count; i++)
        if (extent_page_read_referrers(source, &extent->referrer_pages.items[i], arena, out, err) < 0)
            return err->code;
    return 0;
}

int extent_find_referrer(const struct page_source *source, const struct extent *extent, uint64_t bucket,
                         struct slice key, struct arena *arena, struct referrer *out, struct error *err)
{
    size_t index = referrer_page_of(extent, referrer_hash(bucket, key));
    struct referrers page = {0};

    if (index < extent->referrer_pages.count &&
        extent_page_read_referrers(source, &extent->referrer_pages.items[index], arena, &page, err) < 0)
        return err->code;
    for (size_t i = 0; i < page.count; i++)
        if (page.items[i].bucket == bucket && slice_equal(page.items[i].key, key)) {
            *out = page.items[i];
            return 1;
        }
    return 0;
}

struct intervals extent_needed(const struct referrers *referrers, struct arena *arena)
{
    struct intervals needed = {0};

    for (size_t i = 0; i < referrers->count; i++)
        for (size_t j = 0; j < referrers->items[i].ranges.count; j++)
            *ARENA_PUSH(arena, &needed) = referrers->items[i].ranges.items[j];
    intervals_normalize(&needed);
    return needed;
}

/* ---- The whole record ---- */

int extent_read(struct session *session, const uint8_t id[EXTENT_ID_BYTES], struct arena *arena,
                struct extent *out, struct extent_blobs *blobs, struct referrers *referrers,
                struct error *err)
{
    struct record_key key = extent_key(id);
    struct record row = {0};
    struct page_source pages = page_source_of_read(session, &key, &row);

    for (int i = 0; i < REREADS_MAX; i++) {
        if (blobs)
            *blobs = (struct extent_blobs){0};
        if (referrers)
            *referrers = (struct referrers){0};
        if (register_read(&session->caller, &key, blobs ? READ_EAGER_PAGE : 0, arena, &row, err) == 0 &&
            extent_decode(&row, arena, out, err) == 0 &&
            (!referrers || extent_read_referrers(&pages, out, arena, referrers, err) == 0) &&
            (!blobs || extent_read_blobs(&pages, out, arena, blobs, err) == 0))
            return 0;
        if (!page_has_gone(err))
            return err->code;
    }
    return page_error_unsettled(err);
}
