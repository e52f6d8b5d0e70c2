/* blob_refs.c - finds the blobs that a record names. */
#include "tarn/blob_refs.h"

#include "server/object/extent_record.h"
#include "server/object/history.h"
#include "server/object/upload.h"
#include "tarn/base/hash.h"

struct refs_walk {
    struct session *session;
    const struct record_key *key;
    blob_ref_visitor *visit;
    void *context;

    struct page_source pages;
    struct blob_owner owner;
    struct map *seen; /* blob ids, where several versions may share one */
};

static int pass_on(void *context, uint32_t part, const struct blob *blob, struct error *err)
{
    struct refs_walk *walk = context;

    if (walk->seen && map_put(walk->seen, slice_of(blob->layout.id, sizeof blob->layout.id), walk))
        return 0;
    walk->owner.part = part;
    return walk->visit(walk->context, &walk->owner, blob, err);
}

static int walk_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    struct refs_walk *walk = context;
    SCOPED(arena) scratch = {0};

    (void)is_latest;
    walk->owner.upload = version->upload;
    return body_visit_blobs(&walk->pages, version, &scratch, pass_on, walk, err) < 0 ? err->code : 1;
}

static int walk_object(struct refs_walk walk, const struct record *row, struct arena *arena,
                       struct error *err)
{
    SCOPED(map) seen = {0};
    struct object_record record;

    if (object_record_decode(row, arena, &record, err) < 0 ||
        object_record_check_understood(&record, err) < 0)
        return err->code;
    walk.owner = (struct blob_owner){.bucket = walk.key->bucket, .key = walk.key->name};
    walk.seen = record.history.count > 0 ? &seen : NULL;
    return object_record_walk(&record, &walk.pages, UINT64_MAX, walk_version, &walk, err);
}

static int walk_upload(struct refs_walk walk, const struct record *row, struct arena *arena,
                       struct error *err)
{
    struct upload upload;

    if (upload_decode(row, arena, &upload, err) < 0 || upload_owner(walk.key, arena, &walk.owner, err) < 0)
        return err->code;
    if (!upload_is_settling(&upload))
        return 0;
    return body_visit_blobs(&walk.pages, &upload.object, arena, pass_on, &walk, err);
}

static int walk_part(struct refs_walk walk, const struct record *row, struct arena *arena, struct error *err)
{
    struct record_key upload_name = {walk.key->bucket, RECORD_UPLOAD, upload_name_of_part(walk.key->name)};
    struct part_record record;
    struct upload upload;
    struct blob blob;

    if (part_record_decode(row, arena, &record, err) < 0 || part_record_check_understood(&record, err) < 0)
        return err->code;
    if (record.part.blob.size == 0)
        return 0;
    if (upload_owner(&upload_name, arena, &walk.owner, err) < 0 ||
        upload_read(walk.session, &upload_name, arena, &upload, err) < 0 ||
        blob_decode(record.part.blob, arena, &blob, err) < 0 ||
        unknown_check_understood(&blob.unknown, err) < 0)
        return err->code;
    return upload_has_ended(&upload) ? 0 : pass_on(&walk, record.part.info.number, &blob, err);
}

static int walk_extent(struct refs_walk walk, const struct record *row, struct arena *arena,
                       struct error *err)
{
    struct extent extent;

    if (extent_check_key(walk.key, err) < 0 || extent_decode(row, arena, &extent, err) < 0)
        return err->code;
    for (size_t page = 0; page < extent.blob_pages.count && extent_is_open(&extent); page++) {
        SCOPED(arena) scratch = {0};
        struct extent_blobs blobs = {0};

        if (extent_page_read_blobs(&walk.pages, &extent.blob_pages.items[page], &scratch, &blobs, err) < 0)
            return err->code;
        for (size_t i = 0; i < blobs.count; i++) {
            struct blob_owner owner = extent_blob_owner(walk.key->name.data, &extent, &blobs.items[i]);

            if (walk.visit(walk.context, &owner, &blobs.items[i].blob, err) < 0)
                return err->code;
        }
    }
    return 0;
}

static int walk_record(struct refs_walk walk, const struct record *row, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record fresh;

    if (!row && register_read(&walk.session->caller, walk.key, 0, &arena, &fresh, err) < 0)
        return err->code;
    row = row ? row : &fresh;
    walk.pages = page_source_of_read(walk.session, walk.key, row);
    switch (walk.key->kind) {
    case RECORD_OBJECT:
        return walk_object(walk, row, &arena, err);
    case RECORD_UPLOAD:
        return walk_upload(walk, row, &arena, err);
    case RECORD_PART:
        return walk_part(walk, row, &arena, err);
    case RECORD_EXTENT:
        return walk_extent(walk, row, &arena, err);
    }
    return error_set(err, ERR_UNSUPPORTED, "a newer tarn wrote this kind of record");
}

int blob_refs_visit(struct session *session, const struct record_key *key, const struct record *row,
                    blob_ref_visitor *visit, void *context, struct error *err)
{
    struct refs_walk walk = {.session = session, .key = key, .visit = visit, .context = context};

    if (bucket_is_gone(session->catalog, key->bucket))
        return 0;
    for (int i = 0; i < REREADS_MAX; i++) {
        if (walk_record(walk, i == 0 ? row : NULL, err) == 0)
            return 0;
        if (!page_has_gone(err))
            return err->code;
    }
    return page_error_unsettled(err);
}

const uint8_t *blob_refs_extent(const struct blob_owner *owner, const uint8_t blob_id[16])
{
    if (owner->has_extent)
        return owner->extent;
    return owner->upload.size == EXTENT_ID_BYTES ? owner->upload.data : blob_id;
}

size_t blob_refs_keys(const struct blob_owner *owner, const uint8_t blob_id[16], struct arena *arena,
                      struct record_key out[BLOB_REFS_KEYS_MAX])
{
    size_t count = 0;

    if (owner->upload.size > 0) {
        struct record_key upload = upload_key(owner->bucket, owner->key, owner->upload, arena);

        out[count++] = part_key(&upload, owner->part, arena);
    }
    if (owner->key.size > 0)
        out[count++] = object_key(owner->bucket, owner->key);
    out[count++] = extent_key(blob_refs_extent(owner, blob_id));
    return count;
}

int blob_refs_check_open(const struct session *session, const struct blob *blob, const struct blob *replaced,
                         struct error *err)
{
    for (uint32_t i = 0; i < blob_width(blob); i++) {
        bool kept =
            replaced && i < blob_width(replaced) && shard_same_place(&blob->shards[i], &replaced->shards[i]);

        if (!kept && catalog_drive_is_closed(session->catalog, blob->shards[i].drive))
            return error_set(err, ERR_STALE, "drive %u was taken out of service during the write",
                             blob->shards[i].drive);
    }
    return 0;
}

uint64_t objects_activity(struct objects *objects)
{
    return atomic_load_explicit(&objects->activity, memory_order_relaxed);
}

uint64_t objects_exposed_completions(struct objects *objects)
{
    return atomic_load(&objects->exposed_completions);
}
