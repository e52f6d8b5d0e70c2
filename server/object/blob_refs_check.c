/* blob_refs_check.c - A part's own record proves nothing either way: while its upload lasts, a Complete may
 * hold any blob that the record ever named, and afterwards no blob can pass from it to the object. */
#include "tarn/blob_refs.h"

#include <string.h>

#include "server/object/barrier.h"
#include "server/object/extent_record.h"

struct refs_check {
    struct session *session;
    const struct blob_owner *owner;
    uint64_t barrier_us;
    struct shard_query *queries;
    size_t count;
    size_t unnamed;
};

static int note_named(void *context, uint32_t part, const struct blob *blob, struct error *err)
{
    struct refs_check *check = context;

    (void)part;
    (void)err;
    for (size_t i = 0; i < check->count; i++)
        for (size_t shard = 0; shard < blob_width(blob) && !check->queries[i].named; shard++)
            if (shard_same_place(&check->queries[i].location, &blob->shards[shard])) {
                check->queries[i].named = true;
                check->unnamed--;
            }
    return 0;
}

static int search_version(void *context, const struct page_source *pages, const struct version *version,
                          struct error *err)
{
    struct refs_check *check = context;
    SCOPED(arena) scratch = {0};

    if (slice_equal(version->upload, check->owner->upload) &&
        body_visit_blobs(pages, version, &scratch, note_named, check, err) < 0)
        return err->code;
    return check->unnamed > 0;
}

/* A plain read will do for shards that were not written for the extent: it is created before the key lets go
 * of them, and never adopts any afterwards. */
static int search_extent(struct refs_check *check, const uint8_t id[EXTENT_ID_BYTES], struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key key = extent_key(id);
    struct extent_blobs blobs;
    struct extent extent;
    struct record row;

    if (check->owner->has_extent &&
        barrier_run(check->session, &key, check->barrier_us, &arena, &row, err) < 0)
        return err->code;
    if (extent_read(check->session, id, &arena, &extent, &blobs, NULL, err) < 0)
        return err->code;
    for (size_t i = 0; i < blobs.count && extent_is_open(&extent); i++)
        note_named(check, 0, &blobs.items[i].blob, err);
    return 0;
}

static int search_extents(struct refs_check *check, struct error *err)
{
    const uint8_t *searched = NULL;

    for (size_t i = 0; i < check->count; i++) {
        const uint8_t *id = blob_refs_extent(check->owner, check->queries[i].blob_id);

        if (check->queries[i].named || (searched && memcmp(searched, id, EXTENT_ID_BYTES) == 0))
            continue;
        if (search_extent(check, id, err) < 0)
            return err->code;
        searched = id;
    }
    return 0;
}

/* 1 if every query must count as named. */
static int check_records(struct refs_check *check, struct error *err)
{
    const struct blob_owner *owner = check->owner;
    struct key_search search = {.bucket = owner->bucket,
                                .key = owner->key,
                                .barrier_us = check->barrier_us,
                                .visit = search_version,
                                .context = check};

    if (unknown_check_understood(&owner->unknown, err) < 0)
        return err->code;

    int lasts =
        owner->upload.size > 0 ? barrier_upload_lasts(check->session, owner, check->barrier_us, err) : 0;
    if (lasts != 0)
        return lasts;
    if (owner->key.size > 0 && barrier_search_key(check->session, &search, err) < 0)
        return err->code;
    return search_extents(check, err); /* X4 */
}

int blob_refs_check(struct session *session, const struct blob_owner *owner, uint64_t barrier_us,
                    struct shard_query *queries, size_t count, struct error *err)
{
    struct refs_check check = {session, owner, barrier_us, queries, count, .unnamed = count};

    for (size_t i = 0; i < count; i++)
        queries[i].named = false;

    int result = check_records(&check, err);
    for (size_t i = 0; result != 0 && i < count; i++)
        queries[i].named = true;
    return MIN(result, 0);
}
