/* The GC's steps are run by hand, with the catalog and the records changing between them. */
#include "tests/unit/object/lake.h"

#include <string.h>

#include "server/gc/gc.h"
#include "tarn/blob_refs.h"
#include "tarn/ownership.h"
#include "tarn/store.h"

#define KEY SLICE("key")
#define STRIPED_SIZE (300 * KIB)

static struct gc_batch batch;
static struct gc_pass pass;
static atomic_uint proofs, visits, visits_before_stop;

/* ---- The linker's --wrap sends these calls here ---- */

__typeof__(scheduler_pause) __wrap_scheduler_pause, __real_scheduler_pause;
__typeof__(ownership_prove) __wrap_ownership_prove, __real_ownership_prove;
__typeof__(blob_refs_visit) __wrap_blob_refs_visit, __real_blob_refs_visit;

bool __wrap_scheduler_pause(struct scheduler *scheduler, int64_t duration_ms)
{
    return visits < visits_before_stop && __real_scheduler_pause(scheduler, duration_ms);
}

int __wrap_ownership_prove(struct session *session, const struct blob_owner *owner, uint64_t fence_us,
                           struct shard_query *queries, size_t count, struct error *err)
{
    proofs++;
    return __real_ownership_prove(session, owner, fence_us, queries, count, err);
}

int __wrap_blob_refs_visit(struct session *session, const struct record_key *key, const struct record *row,
                           blob_ref_visitor *visit, void *context, struct error *err)
{
    visits++;
    return __real_blob_refs_visit(session, key, row, visit, context, err);
}

/* ---- Helpers ---- */

static int begin(void **state)
{
    lake_begin_alone(state);
    batch = (struct gc_batch){0};
    pass = (struct gc_pass){.cluster = lake.cluster,
                            .scheduler = scheduler_new(lake.cluster, NULL, lake.objects),
                            .run = 1,
                            .batch = &batch};
    pass.slots = scheduler_reserve(pass.scheduler, 2);
    assert_ok(scheduler_start(pass.scheduler, &err));
    proofs = visits = 0;
    visits_before_stop = UINT32_MAX;
    return 0;
}

static int end(void **state)
{
    scheduler_stop(pass.scheduler);
    scheduler_free(pass.scheduler);
    gc_batch_release(&batch);
    return lake_end_alone(state);
}

static struct blob_owner owner_of_key(void)
{
    return (struct blob_owner){.bucket = lake.session.bucket->id, .key = KEY};
}

static int take_blob(void *context, const struct blob_owner *owner, const struct blob *blob,
                     struct error *err)
{
    SCOPED(buffer) encoded = {0};

    (void)owner;
    blob_encode(blob, &encoded);
    return blob_decode(arena_copy(&lake.arena, buffer_slice(&encoded)), &lake.arena, context, err);
}

static struct blob put_blob(uint64_t variant)
{
    struct record_key key = {lake.session.bucket->id, RECORD_OBJECT, KEY};
    struct blob blob = {0};

    lake_put(KEY, lake_bytes(STRIPED_SIZE, variant));
    assert_ok(__real_blob_refs_visit(&lake.session, &key, NULL, take_blob, &blob, &err));
    return blob;
}

static void swap_blob(struct blob before, struct blob after)
{
    struct record_key key = {lake.session.bucket->id, RECORD_OBJECT, KEY};
    struct blob_swap swap = {
        .owner = owner_of_key(), .before = before, .after = after, .expiry_us = UINT64_MAX};

    assert_ok(blob_refs_swap(&lake.session, &key, &swap, 1, &err));
    assert_true(swap.applied);
}

static void add_candidate(const struct blob *blob, uint32_t shard, uint64_t fence_us)
{
    struct gc_candidate *candidate = ARENA_PUSH(&batch.arena, &batch.candidates);

    *candidate = (struct gc_candidate){
        .owner = owner_of_key(), .fence_us = fence_us, .serial = batch.candidates.count};
    memcpy(candidate->blob_id, blob->layout.id, sizeof candidate->blob_id);
    *ARENA_PUSH(&batch.arena, &candidate->shards) = blob->shards[shard];
}

static bool is_on_its_drive(const struct blob *blob, uint32_t shard)
{
    return blob_check_headers(&lake.session, blob, 1U << shard) == 0;
}

static int prove(void)
{
    struct error err = {0};

    return gc_prove(&pass, &err);
}

/* The batch's one candidate goes through the store, at a place before all of the node's own. */
static void postpone(void)
{
    struct store *stores[NODE_STORES_MAX];

    assert_true(cluster_local_stores(lake.cluster, stores) > 0);
    assert_ok(gc_queue_postpone(stores[0], &batch.candidates.items[0], 1, &err));
    batch.candidates.count = 0;
    assert_ok(gc_queue_read(stores[0], 0, 1, 2, &batch, &err));
    assert_int_equal(batch.candidates.count, 1);
}

static int set_suspended(struct catalog *draft, void *suspended, struct error *err)
{
    (void)err;
    for (uint32_t i = 0; i < draft->map.count; i++)
        draft->map.partitions[i].reclaim_suspended = *(bool *)suspended;
    return 1;
}

static void suspend_reclaim(bool suspended)
{
    assert_ok(cluster_change(lake.cluster, set_suspended, &suspended, &err));
}

/* Returns the blob that was replaced. */
static struct blob replace_and_prove(struct blob *current)
{
    struct blob replaced = put_blob(1);

    *current = put_blob(2);
    add_candidate(&replaced, 0, 0);
    assert_int_equal(prove(), 0);
    postpone();
    return replaced;
}

/* Returns the blob as it lies on the drives. The record names other places for its first two shards. */
static struct blob put_with_orphans(void)
{
    struct blob actual = put_blob(1), named = actual;

    named.shards = ARENA_ARRAY(&lake.arena, struct shard_location, blob_width(&actual));
    memcpy(named.shards, actual.shards, blob_width(&actual) * sizeof *named.shards);
    named.shards[0].segment += 100;
    named.shards[1].segment += 100;
    swap_blob(actual, named);
    return actual;
}

/* ---- Tests ---- */

static void a_proof_lasts_while_the_catalog_does(void **state)
{
    struct blob current, replaced = replace_and_prove(&current);

    (void)state;
    assert_int_equal(prove(), 0);
    gc_delete(&pass);
    assert_false(is_on_its_drive(&replaced, 0));
    assert_int_equal(proofs, 1);
}

static void nothing_is_deleted_on_a_proof_from_before_a_suspension(void **state)
{
    struct blob current, replaced = replace_and_prove(&current);
    int64_t first_proven_ms = batch.candidates.items[0].proven_ms -= 1;

    (void)state;
    suspend_reclaim(true);
    gc_delete(&pass);
    assert_true(is_on_its_drive(&replaced, 0));
    assert_int_equal(prove(), ERR_CONFLICT);
    gc_delete(&pass);
    assert_true(is_on_its_drive(&replaced, 0));

    suspend_reclaim(false);
    assert_int_equal(prove(), 0);
    assert_int_equal(batch.candidates.items[0].proven_ms, first_proven_ms);
    gc_delete(&pass);
    assert_false(is_on_its_drive(&replaced, 0));
}

static void a_candidate_that_slept_through_a_restore_spares_what_is_named_again(void **state)
{
    struct blob current, replaced = replace_and_prove(&current);

    (void)state;
    suspend_reclaim(true);
    swap_blob(current, replaced);
    suspend_reclaim(false);
    assert_int_equal(prove(), 0);
    gc_delete(&pass);
    assert_true(is_on_its_drive(&replaced, 0));
    assert_int_equal(batch.candidates.items[0].shards.count, 0);
}

static void the_candidates_of_spared_orphans_end(void **state)
{
    struct blob blob = put_with_orphans();

    (void)state;
    for (uint32_t shard = 0; shard < 2; shard++)
        add_candidate(&blob, shard, 1);
    assert_int_equal(prove(), ERR_CONFLICT);
    gc_delete(&pass);
    for (uint32_t shard = 0; shard < 2; shard++) {
        assert_true(is_on_its_drive(&blob, shard));
        assert_int_equal(batch.candidates.items[shard].shards.count, 0);
    }
}

static void add_orphans_of_two_blobs(void)
{
    struct blob blobs[2];

    for (size_t i = 0; i < 2; i++)
        blobs[i] = put_blob(i);
    put_blob(2);
    for (uint32_t i = 0; i < 4; i++)
        add_candidate(&blobs[i % 2], i / 2, 1);
    visits = 0;
}

static void a_blob_is_asked_about_once_for_all_its_orphans(void **state)
{
    (void)state;
    add_orphans_of_two_blobs();
    assert_int_equal(prove(), 0);
    assert_int_equal(visits, 2);
}

static void a_stop_does_not_wait_for_the_other_orphans_of_a_key(void **state)
{
    (void)state;
    add_orphans_of_two_blobs();
    visits_before_stop = 1;
    assert_int_equal(prove(), 0);
    assert_int_equal(visits, 1);
}

#define GC_TEST(function) cmocka_unit_test_setup_teardown(function, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        GC_TEST(a_proof_lasts_while_the_catalog_does),
        GC_TEST(nothing_is_deleted_on_a_proof_from_before_a_suspension),
        GC_TEST(a_candidate_that_slept_through_a_restore_spares_what_is_named_again),
        GC_TEST(the_candidates_of_spared_orphans_end),
        GC_TEST(a_blob_is_asked_about_once_for_all_its_orphans),
        GC_TEST(a_stop_does_not_wait_for_the_other_orphans_of_a_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
