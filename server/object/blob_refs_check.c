/* blob_refs_check.c - A part's own record proves nothing either way: while its upload lasts, a Complete may
 * hold any blob that the record ever named, and afterwards no blob can pass from it to the object. */
#include "tarn/blob_refs.h"

#include "server/object/history.h"
#include "server/object/upload.h"

struct refs_check {
    struct session *session;
    const struct blob_owner *owner;
    uint64_t barrier_us;
    struct shard_query *queries;
    size_t count;
    size_t unnamed;
    struct page_source pages;
};

static int keep_row(struct round *round, void *argument, struct error *err)
{
    struct record *row = ARENA_NEW(round->arena, struct record);

    (void)argument;
    /* Inside the round, since even the absence that it wrote back would outrank a row that may yet return. */
    if (register_partition(round->caller, round->key)->reclaim_suspended)
        return error_set(err, ERR_CONFLICT, "reclaim is suspended in a partition that may have lost records");
    row->exists = round->current.exists;
    row->value = arena_copy(round->arena, round->current.value);
    row->has_unknown_critical = round->current.has_unknown_critical;
    round->outcome = row;
    return ROUND_KEEP;
}

/* The row after a full round, which no earlier proposal can overturn. */
static int run_barrier(const struct refs_check *check, const struct record_key *key, struct arena *arena,
                       struct record *out, struct error *err)
{
    struct register_caller *caller = &check->session->caller;
    struct change change = {.apply = keep_row, .full_round = true, .ballot_after_us = check->barrier_us};
    void *row = NULL;

    if (register_change(caller, key, &change, arena, &row, err) < 0)
        return err->code;
    *out = *(const struct record *)row;
    if (out->has_unknown_critical)
        return unknown_check_understood(&(struct unknown_fields){.critical = true}, err);
    return 0;
}

/* 1 while the upload may yet hand its blobs to the object. */
static int upload_lasts(const struct refs_check *check, struct error *err)
{
    const struct blob_owner *owner = check->owner;
    SCOPED(arena) arena = {0};
    struct record_key key = upload_key(owner->bucket, owner->key, owner->upload, &arena);
    struct upload upload;
    struct record row;

    if (run_barrier(check, &key, &arena, &row, err) < 0 || upload_decode(&row, &arena, &upload, err) < 0 ||
        upload_check_understood(&upload, err) < 0)
        return err->code;
    return !upload_has_ended(&upload) && !bucket_is_gone(check->session->catalog, owner->bucket);
}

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

static int search_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    struct refs_check *check = context;
    SCOPED(arena) scratch = {0};

    (void)is_latest;
    if (version_check_understood(version, err) < 0)
        return err->code;
    if (slice_equal(version->upload, check->owner->upload) &&
        body_visit_blobs(&check->pages, version, &scratch, note_named, check, err) < 0)
        return err->code;
    return check->unnamed > 0;
}

/* Pages never change, so reading them after the round still shows the record that the round saw. */
static int search_object(struct refs_check check, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key key = object_key(check.owner->bucket, check.owner->key);
    struct object_record record;
    struct record row;

    for (size_t i = 0; i < check.count; i++)
        check.queries[i].named = false;
    check.unnamed = check.count;
    check.pages = page_source_of_read(check.session, &key, &row);
    if (run_barrier(&check, &key, &arena, &row, err) < 0 ||
        object_record_decode(&row, &arena, &record, err) < 0 ||
        object_record_check_understood(&record, err) < 0)
        return err->code;
    return object_record_walk(&record, &check.pages, UINT64_MAX, search_version, &check, err);
}

/* 1 if every query must count as named. */
static int check_records(const struct refs_check *check, struct error *err)
{
    if (unknown_check_understood(&check->owner->unknown, err) < 0)
        return err->code;

    int lasts = check->owner->upload.size > 0 ? upload_lasts(check, err) : 0;
    if (lasts != 0)
        return lasts;
    for (int i = 0; i < REREADS_MAX; i++) {
        if (search_object(*check, err) == 0)
            return 0;
        if (!page_has_gone(err))
            return err->code;
    }
    return page_error_unsettled(err);
}

int blob_refs_check(struct session *session, const struct blob_owner *owner, uint64_t barrier_us,
                    struct shard_query *queries, size_t count, struct error *err)
{
    struct refs_check check = {
        .session = session, .owner = owner, .barrier_us = barrier_us, .queries = queries, .count = count};
    int result = check_records(&check, err);

    for (size_t i = 0; result != 0 && i < count; i++)
        queries[i].named = true;
    return MIN(result, 0);
}
