/* blob_refs_prove.c - A part's own record proves nothing either way: while its upload lasts, a Complete may
 * hold any blob that the record ever named, and afterwards no blob can pass from it to the object. */
#include "tarn/ownership.h"

#include "server/object/history.h"
#include "server/object/upload.h"

struct refs_proof {
    struct session *session;
    const struct blob_owner *owner;
    uint64_t fence_us;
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
static int fence(const struct refs_proof *proof, const struct record_key *key, struct arena *arena,
                 struct record *out, struct error *err)
{
    struct register_caller *caller = &proof->session->caller;
    struct change change = {.apply = keep_row, .full_round = true, .ballot_after_us = proof->fence_us};
    void *row = NULL;

    if (register_change(caller, key, &change, arena, &row, err) < 0)
        return err->code;
    *out = *(const struct record *)row;
    if (out->has_unknown_critical)
        return unknown_check_understood(&(struct unknown_fields){.critical = true}, err);
    return 0;
}

/* 1 while the upload may yet hand its blobs to the object. */
static int upload_lasts(const struct refs_proof *proof, struct error *err)
{
    const struct blob_owner *owner = proof->owner;
    SCOPED(arena) arena = {0};
    struct record_key key = upload_key(owner->bucket, owner->key, owner->upload, &arena);
    struct upload upload;
    struct record row;

    if (fence(proof, &key, &arena, &row, err) < 0 || upload_decode(&row, &arena, &upload, err) < 0 ||
        upload_check_understood(&upload, err) < 0)
        return err->code;
    return !upload_has_ended(&upload) && !bucket_is_gone(proof->session->catalog, owner->bucket);
}

static int mark_named(void *context, uint32_t part, const struct blob *blob, struct error *err)
{
    struct refs_proof *proof = context;

    (void)part;
    (void)err;
    for (size_t i = 0; i < proof->count; i++)
        for (size_t shard = 0; shard < blob_width(blob) && !proof->queries[i].named; shard++)
            if (shard_same_place(&proof->queries[i].location, &blob->shards[shard])) {
                proof->queries[i].named = true;
                proof->unnamed--;
            }
    return 0;
}

static int search_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    struct refs_proof *proof = context;
    SCOPED(arena) scratch = {0};

    (void)is_latest;
    if (version_check_understood(version, err) < 0)
        return err->code;
    if (slice_equal(version->upload, proof->owner->upload) &&
        body_visit_blobs(&proof->pages, version, &scratch, mark_named, proof, err) < 0)
        return err->code;
    return proof->unnamed > 0;
}

/* Pages never change, so reading them after the round still shows the record that the round saw. */
static int search_object(struct refs_proof proof, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key key = object_key(proof.owner->bucket, proof.owner->key);
    struct object_record record;
    struct record row;

    for (size_t i = 0; i < proof.count; i++)
        proof.queries[i].named = false;
    proof.unnamed = proof.count;
    proof.pages = page_source_of_read(proof.session, &key, &row);
    if (fence(&proof, &key, &arena, &row, err) < 0 || object_record_decode(&row, &arena, &record, err) < 0 ||
        object_record_check_understood(&record, err) < 0)
        return err->code;
    return object_record_walk(&record, &proof.pages, UINT64_MAX, search_version, &proof, err);
}

/* 1 if every query must count as named. */
static int prove(const struct refs_proof *proof, struct error *err)
{
    if (unknown_check_understood(&proof->owner->unknown, err) < 0)
        return err->code;

    int lasts = proof->owner->upload.size > 0 ? upload_lasts(proof, err) : 0;
    if (lasts != 0)
        return lasts;
    for (int i = 0; i < REREADS_MAX; i++) {
        if (search_object(*proof, err) == 0)
            return 0;
        if (!page_has_gone(err))
            return err->code;
    }
    return page_error_unsettled(err);
}

int ownership_prove(struct session *session, const struct blob_owner *owner, uint64_t fence_us,
                    struct shard_query *queries, size_t count, struct error *err)
{
    struct refs_proof proof = {
        .session = session, .owner = owner, .fence_us = fence_us, .queries = queries, .count = count};
    int result = prove(&proof, err);

    for (size_t i = 0; result != 0 && i < count; i++)
        queries[i].named = true;
    return MIN(result, 0);
}
