#include "server/consolidate/sources.h"

#include <string.h>

#include "server/consolidate/limits.h"
#include "server/object/history.h"
#include "server/object/upload.h"
#include "tarn/base/hash.h"
#include "tarn/copy.h"

void sources_release(struct sources *sources)
{
    for (size_t i = 0; i < sources->keys.count; i++)
        read_pin_drop(sources->keys.items[i].pin);
    arena_release(&sources->arena);
    *sources = (struct sources){0};
}

bool sources_are_enough(const struct sources *sources)
{
    return sources->bytes >= consolidation_limits.extent_bytes ||
           MAX(sources->count, sources->keys.count) >= consolidation_limits.members_max;
}

/* The ranges of a large copy stay where they are: their extent is rewritten as a whole, if need be. */
static bool may_have_sources(const struct version *version)
{
    return version_has_small_pieces(version) &&
           (version->upload.size > 0 || version->size < extent_limits.small_blob_bytes);
}

uint64_t sources_estimate(const struct record *row)
{
    SCOPED(arena) arena = {0};
    struct object_record record;
    struct error damaged;

    if (object_record_decode(row, &arena, &record, &damaged) < 0 || !may_have_sources(&record.current))
        return 0;
    return record.current.size;
}

bool source_is_part(const struct source *source, const struct part *part)
{
    const struct extent_member *member = &source->piece.member;
    const struct extent_range *range = part->ranges.items;
    SCOPED(arena) arena = {0};
    struct error damaged;
    struct blob blob;

    if (part->info.size != member->size)
        return false;
    if (source->extent)
        return part->ranges.count == 1 && memcmp(range->extent, source->extent, EXTENT_ID_BYTES) == 0 &&
               memcmp(range->origin, member->origin, sizeof member->origin) == 0 &&
               range->origin_offset == member->origin_offset;
    /* Repair may have moved or widened it since, but never changes its bytes. */
    return part->blob.size > 0 && blob_decode(part->blob, &arena, &blob, &damaged) == 0 &&
           slice_equal(blob_lineage(blob.layout.id), slice_of(member->origin, sizeof member->origin));
}

/* ---- One key ---- */

struct gathering {
    struct sources *sources;
    const struct job_context *context;
    struct session *session;
    const struct record_key *key;
    struct page_source pages;

    struct source_key found;
    uint64_t bytes;
    struct map origins, packed_extents;
    bool full;

    struct slice etag;   /* of the version that is being walked */
    uint64_t bytes_left; /* likewise */
};

static void gathering_release(struct gathering *gathering)
{
    map_release(&gathering->origins);
    map_release(&gathering->packed_extents);
}

/* It takes in an object's short tail, which would else make a small extent. */
static bool has_room(const struct gathering *gathering)
{
    const struct consolidation_limits *limits = &consolidation_limits;
    uint64_t bytes = gathering->sources->bytes + gathering->bytes;

    if (gathering->sources->count + gathering->found.sources.count >= limits->members_max)
        return false;
    return bytes < limits->extent_bytes ||
           bytes + gathering->bytes_left < limits->extent_bytes + extent_limits.small_blob_bytes;
}

/* `blob` lives in any arena. */
static int add_source(struct gathering *gathering, struct source source, const struct blob *blob,
                      struct error *err)
{
    struct arena *arena = &gathering->sources->arena;
    SCOPED(buffer) bytes = {0};

    if (map_put(&gathering->origins, slice_of(&source.piece.member, sizeof source.piece.member), gathering))
        return 0;
    gathering->full = !has_room(gathering);
    if (gathering->full)
        return 0;

    struct blob *own = ARENA_NEW(arena, struct blob);
    blob_encode(blob, &bytes);
    if (blob_decode(arena_copy(arena, buffer_slice(&bytes)), arena, own, err) < 0)
        return err->code;
    source.etag = arena_copy(arena, gathering->etag);
    if (source.extent)
        source.extent = arena_copy(arena, slice_of(source.extent, EXTENT_ID_BYTES)).data;
    source.piece.blob = own;
    *ARENA_PUSH(arena, &gathering->found.sources) = source;
    gathering->bytes += source.piece.member.size;
    return 0;
}

static int add_blob(struct gathering *gathering, const struct part *part, struct error *err)
{
    struct source source = {.piece.member.size = part->info.size};
    SCOPED(arena) scratch = {0};
    struct blob blob;

    if (blob_decode(part->blob, &scratch, &blob, err) < 0 ||
        unknown_check_understood(&blob.unknown, err) < 0 ||
        unknown_check_understood(&blob.layout.unknown, err) < 0)
        return err->code;
    if (blob.layout.stored_size != part->info.size)
        return error_set(err, ERR_CORRUPT, "a blob's size differs from the one in its record");
    memcpy(source.piece.member.origin, blob.layout.id, BLOB_LINEAGE_BYTES);
    return add_source(gathering, source, &blob, err);
}

/* An object that was copied or moved before its time lies in a small extent of its own, as it was written. */
static int add_range(struct gathering *gathering, const struct extent_range *range, struct error *err)
{
    struct source source = {.piece.member = {.origin_offset = range->origin_offset, .size = range->size},
                            .extent = range->extent};
    SCOPED(arena) scratch = {0};
    struct extent_blobs blobs = {0};
    struct slice id = slice_of(range->extent, EXTENT_ID_BYTES);
    struct extent extent;

    if (map_get(&gathering->packed_extents, id))
        return 0;
    if (extent_read(gathering->session, range->extent, &scratch, &extent, NULL, NULL, err) < 0)
        return err->code;
    if (extent.source.key.size == 0 || intervals_size(&extent.held) >= extent_limits.small_blob_bytes) {
        map_put(&gathering->packed_extents, id, gathering);
        return 0;
    }
    if (extent_read(gathering->session, range->extent, &scratch, &extent, &blobs, NULL, err) < 0)
        return err->code;
    memcpy(source.piece.member.origin, range->origin, BLOB_LINEAGE_BYTES);
    for (const struct extent_blob *blob = blobs.items; blob < blobs.items + blobs.count; blob++)
        for (const struct extent_span *span = blob->spans.items; span < blob->spans.items + blob->spans.count;
             span++)
            if (range->offset >= span->offset && range->offset + range->size <= span->offset + span->size) {
                source.piece.member.position = span->position + (range->offset - span->offset);
                return add_source(gathering, source, &blob->blob, err);
            }
    return 0;
}

struct version_walk {
    struct gathering *gathering;
    bool takes_ranges;
};

static int add_part(void *context, const struct part *part, struct error *err)
{
    const struct version_walk *walk = context;
    struct gathering *gathering = walk->gathering;
    int status = 0;

    if (gathering->full)
        return 0;
    if (part->blob.size > 0 && part->info.size < extent_limits.small_blob_bytes)
        status = add_blob(gathering, part, err);
    else if (part->ranges.count == 1 && walk->takes_ranges)
        status = add_range(gathering, &part->ranges.items[0], err);
    gathering->bytes_left -= part->info.size;
    return status;
}

static int add_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    struct gathering *gathering = context;
    struct version_walk walk = {gathering, version->size < extent_limits.small_blob_bytes};
    size_t before = gathering->found.sources.count;
    SCOPED(arena) scratch = {0};

    if (version->frozen_until_us != 0)
        return error_set(err, ERR_CONFLICT, "a copy of it is under way");
    if (!may_have_sources(version))
        return 1;
    gathering->etag = version->etag;
    gathering->bytes_left = version->size;
    if ((is_latest && upload_settle_version(gathering->context->objects, gathering->session, gathering->key,
                                            version, err) < 0) ||
        body_visit_parts(&gathering->pages, version, &scratch, add_part, &walk, err) < 0)
        return err->code;
    if (!gathering->full && gathering->found.sources.count > before)
        gathering->found.sources.items[gathering->found.sources.count - 1].ends_version = true;
    return !gathering->full;
}

/* With whole copies as the profile, an object takes one seek as it is. */
static bool can_gain(const struct session *session, uint64_t bucket_id)
{
    const struct bucket_entry *bucket = catalog_bucket_by_id(session->catalog, bucket_id);

    return bucket && catalog_storage_rules(session->catalog, &bucket->storage).profile.k > 1;
}

static int gather(struct gathering start, const struct record *row, struct read_pin *pin, struct error *err)
{
    SCOPED(gathering) gathering = start;
    struct sources *sources = gathering.sources;
    SCOPED(arena) scratch = {0};
    struct object_record record;
    struct record fresh;

    if (!row && register_read(&gathering.session->caller, gathering.key, 0, &scratch, &fresh, err) < 0)
        return err->code;
    row = row ? row : &fresh;
    gathering.pages = page_source_of_read(gathering.session, gathering.key, row);
    if (object_record_decode(row, &scratch, &record, err) < 0 ||
        object_record_check_understood(&record, err) < 0 ||
        (can_gain(gathering.session, gathering.key->bucket) &&
         object_record_walk(&record, &gathering.pages, UINT64_MAX, add_version, &gathering, err) < 0))
        return err->code;

    gathering.found.name = arena_copy(&sources->arena, gathering.key->name);
    gathering.found.seen = (struct record){.changed_us = row->changed_us, .era = row->era};
    gathering.found.complete = !gathering.full;
    gathering.found.pin = pin;
    *ARENA_PUSH(&sources->arena, &sources->keys) = gathering.found;
    sources->bucket = gathering.key->bucket;
    sources->count += gathering.found.sources.count;
    sources->bytes += gathering.bytes;
    return 0;
}

/* The pin only saves work: bytes that were freed before it fail their checksums, and the key is left. */
int sources_add_key(struct sources *sources, const struct job_context *context, struct session *session,
                    const struct record_key *key, const struct record *row, struct error *err)
{
    struct gathering start = {.sources = sources, .context = context, .session = session, .key = key};
    struct read_pin *pin = read_pin_take(context->gc_queue, key->bucket, key->name);

    for (int i = 0; i < REREADS_MAX; i++) {
        if (gather(start, i == 0 ? row : NULL, pin, err) == 0)
            return 0;
        /* Its copier may have died. */
        if (err->code == ERR_CONFLICT ? freeze_finish(context->objects, session, key, err) < 0
                                      : !page_has_gone(err))
            break;
    }
    read_pin_drop(pin);
    return page_has_gone(err) ? page_error_unsettled(err) : err->code;
}
