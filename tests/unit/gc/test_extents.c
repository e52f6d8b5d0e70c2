/* The rules of tarn/extent.h on a real node. Extents are made, and the GC's steps are run, by hand. */
#include "tests/unit/object/lake.h"

#include <string.h>

#include "server/blob/filer.h"
#include "server/gc/gc.h"
#include "server/object/change.h"
#include "server/object/extent_record.h"
#include "tarn/base/random.h"
#include "tarn/base/text.h"
#include "tarn/blob_refs.h"
#include "tarn/copy.h"
#include "tarn/multipart.h"
#include "tarn/object_many.h"
#include "tarn/referrers.h"
#include "tarn/repair_queue.h"
#include "tarn/store.h"

#define MEMBER_BYTES (100 * KIB)
#define PROFILE ((struct profile){2, 1})
#define LIFETIME_MS (10 * MINUTE_MS)

/* Tiny pages, and a cache that only a failure refreshes. */
const struct extent_limits extent_limits = {
    .entry_ms = LIFETIME_MS,
    .closed_kept_ms = 2 * HOUR_MS,
    .cached_ms = DAY_MS,
    .cache_bytes = 4 * KIB,
    .referrers_max = 100,
    .referrers_per_page = 2,
    .blobs_per_page = 2,
};

static struct gc_pass pass;
static struct gc_batch batch;
static uint8_t id[EXTENT_ID_BYTES];
static struct slice content;

static int begin(void **state)
{
    lake_begin_alone(state);
    batch = (struct gc_batch){0};
    pass = (struct gc_pass){.cluster = lake.cluster,
                            .scheduler = scheduler_new(lake.cluster, lake.objects->gc_queue, lake.objects),
                            .run = 1,
                            .batch = &batch};
    pass.slots = scheduler_reserve(pass.scheduler, 2);
    assert_ok(scheduler_start(pass.scheduler, &err));
    random_fill(id, sizeof id);
    return 0;
}

static int end(void **state)
{
    scheduler_stop(pass.scheduler);
    scheduler_free(pass.scheduler);
    gc_batch_release(&batch);
    return lake_end_alone(state);
}

/* ---- The GC ---- */

__typeof__(filer_put) __wrap_filer_put;

/* The real one gives up waiting for a slow store. */
void __wrap_filer_put(struct filer *filer, const struct note *note)
{
    struct store *stores[NODE_STORES_MAX];

    (void)filer;
    assert_true(cluster_local_stores(lake.cluster, stores) > 0);
    assert_ok(store_put_note(stores[0], note->space, note->key, note->value, false, &err));
}

/* Moves what is queued into the batch. */
static void take_queued(void)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(lake.cluster, stores);

    for (size_t i = 0; i < count; i++) {
        size_t first = batch.candidates.count;

        assert_ok(gc_queue_read(stores[i], 0, INT64_MAX, SIZE_MAX, &batch, &err));
        for (size_t j = first; j < batch.candidates.count; j++)
            assert_ok(gc_queue_remove(stores[i], &batch.candidates.items[j], &err));
    }
}

static int prove(void)
{
    struct error failure = {0};

    take_queued();
    return gc_prove(&pass, &failure);
}

/* A referrer's removal closes the extent, whose blobs take a second pass. */
static void collect(void)
{
    for (int i = 0; i < 2; i++) {
        assert_ok(prove());
        gc_delete(&pass);
    }
}

static void let_pass(int64_t duration_ms)
{
    lake_advance_ballots(SLICE("clock"), duration_ms + SECOND_MS);
}

static void collect_after_expiry(void)
{
    let_pass(LIFETIME_MS);
    collect();
}

static bool is_on_drives(const struct blob *blob)
{
    uint32_t missing = blob_check_headers(&lake.session, blob, mask_range(0, blob_width(blob)));

    assert_true(missing == 0 || mask_count(missing) == blob_width(blob));
    return missing == 0;
}

/* ---- Extents whose member i is the key "i", with the i-th MEMBER_BYTES of `content` ---- */

static struct slice key_of(size_t member)
{
    return slice_from(arena_printf(&lake.arena, "%zu", member));
}

static struct slice bytes_of(size_t member)
{
    return slice_take(slice_skip(content, member * MEMBER_BYTES), MEMBER_BYTES);
}

static struct referral referral_of(struct slice key, uint64_t offset, uint64_t size)
{
    return (struct referral){.bucket = lake.session.bucket->id, .key = key, .offset = offset, .size = size};
}

static struct extent_blob write_blob(uint64_t offset, uint64_t size, uint64_t *expiry_us)
{
    struct blob_owner owner = extent_owner(id);
    struct blob_writer *writer = NULL;
    struct extent_blob entry = {0};

    assert_ok(blob_writer_new(&lake.session, &owner, PROFILE, size, &writer, &err));
    assert_ok(blob_writer_write(writer, slice_take(slice_skip(content, offset), size), &err));
    assert_ok(blob_writer_seal(writer, &lake.arena, &entry.blob, expiry_us, &err));
    blob_writer_free(writer);
    *ARENA_PUSH(&lake.arena, &entry.spans) = (struct extent_span){offset, size, 0};
    return entry;
}

struct naming {
    struct version version;
    uint64_t expiry_us;
};

static int push_version(struct session *session, struct object_edit *edit, const void *argument,
                        struct change_report *report, struct error *err)
{
    const struct naming *naming = argument;

    (void)report;
    if (extent_check_expiry(edit->ballot_us, naming->expiry_us, err) < 0)
        return err->code;
    return edit_push(edit, &naming->version, session->bucket->versioning, err);
}

static int name_range(struct slice key, uint64_t offset, uint64_t size, uint64_t expiry_us)
{
    struct naming naming = {{.body = BODY_RANGES, .size = size, .etag = SLICE("etag")}, expiry_us};
    struct extent_range *range = ARENA_PUSH(&lake.arena, &naming.version.ranges);
    struct object_change change = {.key = key, .operation = push_version, .argument = &naming};
    struct error failure;

    *range = (struct extent_range){.offset = offset, .size = size};
    memcpy(range->extent, id, sizeof id);
    return object_change(lake.objects, &lake.session, &change, &lake.arena, &failure);
}

static int enter(struct referral referral, uint64_t *expiry_us)
{
    struct referrals referrals = {&referral, 1, .lifetime_ms = LIFETIME_MS};
    struct error failure;
    int result = extent_enter(&lake.session, id, &referrals, &failure);

    *expiry_us = referrals.expiry_us;
    return result;
}

static int share(struct slice key, uint64_t offset, uint64_t size)
{
    uint64_t expiry_us = 0;
    int result = enter(referral_of(key, offset, size), &expiry_us);

    return result < 0 ? result : name_range(key, offset, size, expiry_us);
}

static struct extent_draft draft_of(size_t members, size_t blob_count)
{
    struct extent_blob *blobs = ARENA_ARRAY(&lake.arena, struct extent_blob, blob_count);
    struct referral *referrals = ARENA_ARRAY(&lake.arena, struct referral, members);
    struct extent_draft draft = {.profile = PROFILE,
                                 .blobs = blobs,
                                 .blob_count = blob_count,
                                 .referrals = {referrals, members, .lifetime_ms = LIFETIME_MS}};

    memcpy(draft.id, id, sizeof id);
    content = lake_bytes(members * MEMBER_BYTES, members);
    for (size_t i = 0; i < blob_count; i++) {
        uint64_t from = content.size * i / blob_count, to = content.size * (i + 1) / blob_count;

        blobs[blob_count - 1 - i] = write_blob(from, to - from, &draft.expiry_us);
    }
    for (size_t i = 0; i < members; i++)
        referrals[i] = referral_of(key_of(i), i * MEMBER_BYTES, MEMBER_BYTES);
    return draft;
}

static int create(struct extent_draft *draft)
{
    struct error failure;

    return extent_create(lake.objects, &lake.session, draft, &failure);
}

static struct extent_draft make_extent(size_t members, size_t blob_count)
{
    struct extent_draft draft = draft_of(members, blob_count);

    assert_int_equal(create(&draft), EXTENT_ENTERED);
    for (size_t i = 0; i < members; i++)
        assert_ok(name_range(key_of(i), i * MEMBER_BYTES, MEMBER_BYTES, draft.referrals.expiry_us));
    return draft;
}

static struct extent read_extent(struct referrers *referrers)
{
    struct extent extent;

    assert_ok(extent_read(&lake.session, id, &lake.arena, &extent, NULL, referrers, &err));
    return extent;
}

static uint64_t needed_bytes(void)
{
    struct referrers referrers;

    read_extent(&referrers);

    struct intervals needed = extent_needed(&referrers, &lake.arena);
    return intervals_size(&needed);
}

/* Replaces `old` by a blob with these bytes alone. */
static int rewrite(const struct blob *old, uint64_t offset, uint64_t size, struct blob *out)
{
    struct extent_rewrite rewrite = {.dropped = &old, .dropped_count = 1, .end = read_extent(NULL).end};
    struct extent_blob added = write_blob(offset, size, &rewrite.expiry_us);
    struct error failure;

    rewrite.added = &added;
    rewrite.added_count = 1;
    *out = added.blob;
    return extent_rewrite(lake.objects, &lake.session, id, &rewrite, &failure);
}

static void open_view(struct slice key, struct object_view *view)
{
    assert_ok(object_open(lake.objects, &lake.session, &(struct object_query){.key = key, .with_bytes = true},
                          view, &err));
}

static void expect_rest(struct object_view *view, struct slice rest)
{
    struct slice piece;

    do {
        assert_ok(object_view_next(view, &piece, &err));
        assert_true(slice_equal(piece, slice_take(rest, piece.size)));
        rest = slice_skip(rest, piece.size);
    } while (piece.size > 0);
    assert_int_equal(rest.size, 0);
}

static size_t damage_reports(void)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(lake.cluster, stores), reports = 0;

    for (size_t i = 0; i < count; i++) {
        SCOPED(repair_batch) queued = {0};

        assert_ok(repair_queue_read(stores[i], REPAIR_QUEUE_NEW, SIZE_MAX, &queued, &err));
        for (size_t j = 0; j < queued.entries.count; j++) {
            assert_memory_equal(queued.entries.items[j].owner.extent, id, sizeof id);
            reports += queued.entries.items[j].damaged;
        }
    }
    return reports;
}

/* ---- Reading ---- */

static void any_range_reads_back_across_blobs_and_pages(void **state)
{
    uint64_t seed = 7;

    (void)state;
    make_extent(6, 7);
    for (size_t i = 0; i < 6; i++)
        lake_expect(key_of(i), NULL, bytes_of(i));
    assert_ok(share(SLICE("all"), 1, content.size - 1));
    for (int i = 0; i < 100; i++) {
        struct object_query query = {.key = SLICE("all"), .span = SPAN_RANGE};
        struct slice found;

        query.first = seed_below(&seed, content.size - 1);
        query.last = query.first + seed_below(&seed, content.size - 1 - query.first);
        assert_int_equal(lake_read(query, &found), 0);
        assert_true(slice_equal(
            found, slice_take(slice_skip(content, 1 + query.first), query.last - query.first + 1)));
    }
}

static void a_stale_location_is_fetched_again_and_is_no_damage(void **state)
{
    struct extent_draft draft = make_extent(2, 1);
    struct blob fresh;

    (void)state;
    lake_expect(key_of(1), NULL, bytes_of(1));
    assert_ok(rewrite(&draft.blobs[0].blob, 0, content.size, &fresh));
    collect();
    assert_false(is_on_drives(&draft.blobs[0].blob));
    lake_expect(key_of(1), NULL, bytes_of(1));
    assert_int_equal(damage_reports(), 0);
}

static void many_views_are_read_together_also_from_stale_locations(void **state)
{
    struct extent_draft draft = make_extent(4, 1);
    struct object_view views[4] = {0};
    struct object_read reads[COUNT_OF(views)];
    struct blob fresh;

    (void)state;
    lake_expect(key_of(0), NULL, bytes_of(0));
    assert_ok(rewrite(&draft.blobs[0].blob, 0, content.size, &fresh));
    collect();
    assert_false(is_on_drives(&draft.blobs[0].blob));
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        open_view(key_of(COUNT_OF(views) - 1 - i), &views[i]);
        reads[i] = (struct object_read){&views[i], i, MEMBER_BYTES - i,
                                        ARENA_ARRAY(&lake.arena, uint8_t, MEMBER_BYTES)};
    }
    assert_ok(object_read_many(reads, COUNT_OF(reads), &err));
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        assert_memory_equal(reads[i].into, bytes_of(COUNT_OF(views) - 1 - i).data + i, reads[i].size);
        object_view_release(&views[i]);
    }
    assert_int_equal(damage_reports(), 0);
}

static _Thread_local bool reads_fail;

__typeof__(register_read) __wrap_register_read, __real_register_read;

int __wrap_register_read(struct register_caller *caller, const struct record_key *key, unsigned flags,
                         struct arena *arena, struct record *out, struct error *failure)
{
    if (reads_fail)
        return error_set(failure, ERR_UNAVAILABLE, "too few stores answer");
    return __real_register_read(caller, key, flags, arena, out, failure);
}

static void a_stale_location_that_cannot_be_fetched_again_is_no_damage(void **state)
{
    struct extent_draft draft = make_extent(1, 1);
    SCOPED(object_view) one = {0};
    SCOPED(object_view) many = {0};
    struct error failure;
    struct slice bytes;
    struct blob fresh;

    (void)state;
    lake_expect(key_of(0), NULL, bytes_of(0));
    assert_ok(rewrite(&draft.blobs[0].blob, 0, content.size, &fresh));
    collect();
    open_view(key_of(0), &one);
    open_view(key_of(0), &many);

    reads_fail = true;
    int alone = object_view_next(&one, &bytes, &failure);
    int together = object_read_many(&(struct object_read){&many, 0, 1, (uint8_t[1]){0}}, 1, &failure);
    reads_fail = false;
    assert_int_equal(alone, ERR_UNAVAILABLE);
    assert_int_equal(together, ERR_UNAVAILABLE);
}

static void real_damage_is_reported_as_the_extents(void **state)
{
    struct blob one_shard = make_extent(2, 1).blobs[0].blob;

    (void)state;
    one_shard.shards[1].drive = one_shard.shards[2].drive = 0;
    assert_int_equal(blob_delete(&lake.session, &one_shard), 0);
    lake_expect(key_of(0), NULL, bytes_of(0));
    assert_int_equal(damage_reports(), 1);
}

static void a_read_goes_on_while_its_key_its_bucket_and_its_blob_go(void **state)
{
    SCOPED(object_view) view = {0};
    struct extent_draft draft = draft_of(200, 1);
    struct slice first;
    struct blob fresh;

    (void)state;
    draft.referrals.items = &(struct referral){lake.session.bucket->id, key_of(0), .size = content.size};
    draft.referrals.count = 1;
    assert_int_equal(create(&draft), EXTENT_ENTERED);
    assert_ok(name_range(key_of(0), 0, content.size, draft.referrals.expiry_us));
    open_view(key_of(0), &view);
    assert_ok(object_view_next(&view, &first, &err));

    lake_delete(key_of(0), NULL);
    assert_ok(rewrite(&draft.blobs[0].blob, 0, content.size, &fresh));
    collect_after_expiry();
    assert_false(is_on_drives(&draft.blobs[0].blob));
    assert_ok(bucket_delete(lake.objects, &lake.session, &err));
    expect_rest(&view, slice_skip(content, first.size));

    object_view_release(&view);
    lake.session.bucket = NULL;
    collect();
    assert_false(is_on_drives(&fresh));
}

/* ---- X1 ---- */

static void only_what_an_open_extent_holds_can_be_entered(void **state)
{
    (void)state;
    assert_int_equal(share(SLICE("copy"), 0, 1), ERR_NOT_FOUND);
    make_extent(1, 1);
    assert_int_equal(share(SLICE("copy"), 1, MEMBER_BYTES), ERR_NOT_FOUND);
    lake_delete(key_of(0), NULL);
    collect_after_expiry();
    assert_int_equal(share(SLICE("copy"), 0, 1), ERR_NOT_FOUND);
}

static void an_entry_holds_until_its_expiry_and_serves_no_longer(void **state)
{
    struct extent_draft draft = draft_of(2, 1);

    (void)state;
    assert_int_equal(create(&draft), EXTENT_ENTERED);
    for (size_t i = 0; i < 2; i++)
        gc_queue_add_referrer(lake.objects->gc_queue, id, lake.session.bucket->id, key_of(i));
    collect();
    assert_ok(name_range(key_of(0), 0, MEMBER_BYTES, draft.referrals.expiry_us));
    collect_after_expiry();
    assert_int_equal(needed_bytes(), MEMBER_BYTES);
    assert_int_equal(name_range(key_of(1), MEMBER_BYTES, MEMBER_BYTES, draft.referrals.expiry_us),
                     ERR_TIMEOUT);
}

static uint64_t last_written_us(void)
{
    struct record_key key = extent_key(id);
    struct record row;

    assert_ok(register_read(&lake.session.caller, &key, 0, &lake.arena, &row, &err));
    return row.changed_us;
}

static void an_upload_enters_once_and_stays_while_it_lasts(void **state)
{
    struct referral referral = referral_of(SLICE("copy"), 0, MEMBER_BYTES);
    SCOPED(buffer) upload_id = {0};
    struct upload_info upload;
    uint64_t expiry_us = 0;

    (void)state;
    make_extent(1, 1);
    assert_ok(multipart_create(lake.objects, &lake.session, referral.key, &(struct object_attributes){0},
                               CHECKSUM_NONE, CHECKSUM_TYPE_UNSET, &lake.arena, &upload, &err));
    assert_true(text_decode_hex(slice_from(upload.id.text), &upload_id));
    referral.upload = buffer_slice(&upload_id);
    assert_ok(enter(referral, &expiry_us));

    uint64_t written_us = last_written_us();
    assert_ok(enter(referral, &expiry_us));
    assert_int_equal(last_written_us(), written_us);

    lake_delete(key_of(0), NULL);
    gc_queue_add_referrer(lake.objects->gc_queue, id, referral.bucket, referral.key);
    collect_after_expiry();
    assert_int_equal(needed_bytes(), MEMBER_BYTES);
    assert_ok(multipart_abort(lake.objects, &lake.session, referral.key, slice_from(upload.id.text), &err));
    collect();
    assert_true(read_extent(NULL).closed);
}

static void referrers_fill_pages_up_to_their_limit(void **state)
{
    struct referrers referrers;

    (void)state;
    make_extent(1, 1);
    for (size_t i = 1; i < extent_limits.referrers_max; i++)
        assert_ok(share(key_of(i), i, 1));
    assert_int_equal(share(SLICE("one more"), 0, 1), ERR_TOO_LARGE);
    assert_ok(share(key_of(1), 0, 2));
    for (size_t i = 0; i < extent_limits.referrers_max; i += 2)
        lake_delete(key_of(i), NULL);
    collect_after_expiry();
    read_extent(&referrers);
    assert_int_equal(referrers.count, extent_limits.referrers_max / 2);
    assert_int_equal(needed_bytes(), referrers.count + 1);
}

/* ---- X2 ---- */

static void an_entry_keeps_just_what_some_version_names(void **state)
{
    struct object_view view = {0};

    (void)state;
    lake_set_versioning(VERSIONING_ENABLED);
    make_extent(1, 1);
    open_view(key_of(0), &view);

    struct version_id whole = view.info.version_id;
    object_view_release(&view);
    assert_ok(share(key_of(0), 10, 20));
    assert_ok(share(key_of(0), 50, 5));
    lake_delete(key_of(0), whole.text);
    collect_after_expiry();
    assert_int_equal(needed_bytes(), 25);
}

static void an_entry_that_is_renewed_after_its_proof_stays(void **state)
{
    struct extent_draft draft = make_extent(1, 1);

    (void)state;
    lake_delete(key_of(0), NULL);
    let_pass(LIFETIME_MS);
    assert_ok(prove());
    assert_ok(share(key_of(0), 0, MEMBER_BYTES));
    gc_delete(&pass);
    collect_after_expiry();
    assert_true(is_on_drives(&draft.blobs[0].blob));
    lake_expect(key_of(0), NULL, bytes_of(0));
}

static int change_catalog(struct catalog *draft, void *suspended, struct error *err)
{
    (void)err;
    draft->map.partitions[0].reclaim_suspended = *(bool *)suspended;
    return 1;
}

static void suspend_one_partition(bool suspended)
{
    assert_ok(cluster_change(lake.cluster, change_catalog, &suspended, &err));
}

static void a_read_that_began_after_one_proof_counts_for_the_next(void **state)
{
    SCOPED(object_view) view = {0};

    (void)state;
    make_extent(1, 1);
    assert_ok(share(key_of(0), 0, 10));
    let_pass(LIFETIME_MS);
    assert_ok(prove());
    batch.candidates.items[0].proven_ms -= HOUR_MS;

    open_view(key_of(0), &view);
    lake_delete(key_of(0), NULL);
    suspend_one_partition(false);
    collect();
    assert_true(needed_bytes() >= 10);
    expect_rest(&view, slice_take(content, 10));
}

static void a_rewrite_drops_only_what_no_entry_has(void **state)
{
    struct blob old = make_extent(2, 1).blobs[0].blob, refused, fresh;

    (void)state;
    lake_delete(key_of(0), NULL);
    assert_int_equal(rewrite(&old, MEMBER_BYTES, MEMBER_BYTES, &refused), ERR_CONFLICT);
    collect_after_expiry();
    assert_false(is_on_drives(&refused));
    assert_ok(rewrite(&old, MEMBER_BYTES, MEMBER_BYTES, &fresh));
    assert_int_equal(rewrite(&old, MEMBER_BYTES, MEMBER_BYTES, &refused), ERR_CONFLICT);
    collect();
    assert_false(is_on_drives(&old));
    assert_int_equal(share(SLICE("late"), 0, MEMBER_BYTES), ERR_NOT_FOUND);
    lake_expect(key_of(1), NULL, bytes_of(1));
}

static int at_once(void *context, struct error *err)
{
    (void)context;
    (void)err;
    return 0;
}

static void audit(void)
{
    struct record_key key = extent_key(id);

    assert_ok(referrers_audit(&lake.session, lake.objects->gc_queue, &key, at_once, NULL, &err));
}

static void lose_notices(void)
{
    take_queued();
    batch.candidates.count = 0;
}

static void the_audit_finds_what_lost_notices_left(void **state)
{
    (void)state;
    make_extent(3, 1);
    lake_delete(key_of(1), NULL);
    lose_notices();
    audit();
    take_queued();
    assert_int_equal(batch.candidates.count, 1);
    collect_after_expiry();
    assert_int_equal(needed_bytes(), 2 * MEMBER_BYTES);

    lake_delete(key_of(0), NULL);
    lake_delete(key_of(2), NULL);
    collect();
    lose_notices();
    audit();
    let_pass(extent_limits.closed_kept_ms);
    collect();
    assert_false(read_extent(NULL).exists);
}

/* ---- X3 ---- */

static void the_last_referrer_takes_the_blobs_and_later_the_record(void **state)
{
    struct extent_draft draft = make_extent(5, 3);
    struct usage usage;

    (void)state;
    for (size_t i = 1; i < 5; i++)
        lake_delete(key_of(i), NULL);
    collect_after_expiry();
    lake_expect(key_of(0), NULL, bytes_of(0));
    assert_ok(register_usage(&lake.session.caller, EXTENTS_BUCKET, &usage, &err));
    assert_int_equal(usage.of[USAGE_LIVE_BYTES], content.size);

    lake_put(key_of(0), SLICE("inline"));
    collect();
    for (size_t i = 0; i < 3; i++)
        assert_false(is_on_drives(&draft.blobs[i].blob));
    assert_true(read_extent(NULL).closed);
    let_pass(extent_limits.closed_kept_ms);
    collect();
    assert_false(read_extent(NULL).exists);
    for (size_t i = 0; i < batch.candidates.count; i++)
        assert_false(gc_is_pending(&batch.candidates.items[i]));
}

static void no_late_creator_revives_an_extent(void **state)
{
    struct extent_draft draft = make_extent(1, 1);

    (void)state;
    lake_delete(key_of(0), NULL);
    collect_after_expiry();
    draft.expiry_us += (uint64_t)DAY_MS * 1000;
    assert_int_equal(create(&draft), EXTENT_REFUSED);
    let_pass(extent_limits.closed_kept_ms);
    collect();
    assert_int_equal(create(&draft), EXTENT_REFUSED);
    let_pass(DAY_MS);
    collect();
    assert_false(read_extent(NULL).exists);
    assert_int_equal(create(&draft), ERR_TIMEOUT);
}

static void a_second_creator_enters_only_with_the_same_bytes(void **state)
{
    struct extent_draft first = make_extent(2, 2), other = draft_of(2, 2);

    (void)state;
    assert_int_equal(create(&other), EXTENT_REFUSED);
    assert_int_equal(create(&first), EXTENT_ENTERED);
}

/* ---- X4 ---- */

static int copy_blob(void *context, const struct blob_owner *owner, const struct blob *blob,
                     struct error *err)
{
    SCOPED(buffer) encoded = {0};

    (void)owner;
    blob_encode(blob, &encoded);
    return blob_decode(arena_copy(&lake.arena, buffer_slice(&encoded)), &lake.arena, context, err);
}

/* The key "0" owns a blob, and an extent adopts it for the key "copy". */
static struct blob adopt(struct blob_owner *owner)
{
    struct record_key key = object_key(lake.session.bucket->id, key_of(0));
    struct extent_blob entry = {.adopted = true};

    content = lake_bytes(3 * MEMBER_BYTES, 1);
    lake_put(key.name, content);
    assert_ok(blob_refs_visit(&lake.session, &key, NULL, copy_blob, &entry.blob, &err));
    *ARENA_PUSH(&lake.arena, &entry.spans) = (struct extent_span){.size = content.size};
    *owner = (struct blob_owner){.bucket = key.bucket, .key = key.name};
    memcpy(id, entry.blob.layout.id, sizeof id);

    struct referral referral = referral_of(SLICE("copy"), 0, content.size);
    struct extent_draft draft = {.profile = PROFILE,
                                 .source = *owner,
                                 .blobs = &entry,
                                 .blob_count = 1,
                                 .referrals = {&referral, 1, .lifetime_ms = LIFETIME_MS},
                                 .expiry_us =
                                     registers_now_us(lake.session.caller.registers) + 1000ULL * HOUR_MS};
    memcpy(draft.id, id, sizeof id);
    assert_int_equal(create(&draft), EXTENT_ENTERED);
    assert_ok(name_range(referral.key, 0, content.size, draft.referrals.expiry_us));
    return entry.blob;
}

static void adopted_shards_are_named_when_their_key_and_bucket_are_gone(void **state)
{
    struct blob_owner owner;
    struct blob blob = adopt(&owner);

    (void)state;
    lake_delete(key_of(0), NULL);
    collect_after_expiry();
    lake_expect(SLICE("copy"), NULL, content);
    lake_delete(SLICE("copy"), NULL);
    assert_ok(bucket_delete(lake.objects, &lake.session, &err));
    assert_true(lake_is_named(&owner, &blob));
    lake.session.bucket = NULL;
    collect();
    assert_false(is_on_drives(&blob));
}

static int freeze_current(struct session *session, struct object_edit *edit, const void *argument,
                          struct change_report *report, struct error *err)
{
    struct version version = edit->record.current;

    (void)session;
    (void)argument;
    (void)report;
    version.frozen_until_us = edit->ballot_us + 1;
    return edit_replace(edit, &version, err);
}

static void a_frozen_body_keeps_its_entry_past_every_expiry(void **state)
{
    struct object_change freeze = {.key = key_of(0), .operation = freeze_current};
    struct blob_owner owner;
    uint64_t expiry_us = 0;

    (void)state;
    adopt(&owner);
    assert_ok(object_change(lake.objects, &lake.session, &freeze, &lake.arena, &err));
    assert_ok(enter(referral_of(key_of(0), 0, content.size), &expiry_us));
    gc_queue_add_referrer(lake.objects->gc_queue, id, owner.bucket, owner.key);
    lake_delete(SLICE("copy"), NULL);
    collect_after_expiry();
    assert_int_equal(needed_bytes(), content.size);
}

/* Its copier has died after creating the extent, which consolidation rewrites before it comes to the key. */
static void a_body_that_thaws_gives_up_its_entry(void **state)
{
    struct object_change freeze = {.key = key_of(0), .operation = freeze_current};
    struct record_key key = object_key(lake.session.bucket->id, key_of(0));
    struct blob_owner owner;
    struct blob adopted = adopt(&owner), rewritten;
    uint64_t expiry_us = 0;

    (void)state;
    assert_ok(object_change(lake.objects, &lake.session, &freeze, &lake.arena, &err));
    assert_ok(enter(referral_of(key_of(0), 0, content.size), &expiry_us));
    lake_delete(SLICE("copy"), NULL);
    assert_ok(rewrite(&adopted, 0, content.size, &rewritten));
    assert_ok(freeze_finish(lake.objects, &lake.session, &key, &err));
    collect_after_expiry();
    assert_false(is_on_drives(&rewritten));
    lake_expect(key_of(0), NULL, content);
}

/* As when a restore brings back the key's record from before the move. */
static void an_extent_frees_no_shard_that_its_source_names(void **state)
{
    struct blob_owner owner;

    (void)state;
    adopt(&owner);
    lake_delete(SLICE("copy"), NULL);
    collect_after_expiry();
    assert_true(read_extent(NULL).closed);
    lake_expect(key_of(0), NULL, content);
}

static void an_orphan_of_an_extent_is_told_by_its_location(void **state)
{
    struct blob before = make_extent(1, 1).blobs[0].blob;
    struct blob_rebuild rebuild = {0};
    struct record_key key = extent_key(id);
    struct blob_swap swap = {.owner = extent_owner(id), .before = before, .after = before};

    (void)state;
    for (uint32_t i = 0; i < blob_width(&before); i++)
        rebuild.drives[i] = before.shards[(i + 1) % blob_width(&before)].drive;
    assert_ok(blob_rebuild(&lake.session, &swap.owner, &before, &rebuild, &err));
    swap.after.shards = rebuild.shards;
    swap.expiry_us = rebuild.expiry_us;
    assert_false(lake_is_named(&swap.owner, &swap.after));
    assert_ok(blob_refs_swap(&lake.session, &key, &swap, 1, &err));
    assert_true(swap.applied);
    assert_true(lake_is_named(&swap.owner, &swap.after));
    assert_false(lake_is_named(&swap.owner, &before));
    assert_int_equal(blob_delete(&lake.session, &before), 0);
    lake_expect(key_of(0), NULL, bytes_of(0));
}

/* ---- X5 ---- */

static void nothing_shrinks_while_any_partition_is_suspended(void **state)
{
    struct blob blob = make_extent(2, 1).blobs[0].blob, refused;

    (void)state;
    lake_delete(key_of(0), NULL);
    let_pass(LIFETIME_MS);
    assert_ok(prove());
    suspend_one_partition(true);
    gc_delete(&pass);
    assert_int_equal(prove(), ERR_CONFLICT);
    gc_delete(&pass);
    assert_int_equal(needed_bytes(), content.size);
    assert_int_equal(rewrite(&blob, 0, content.size, &refused), ERR_CONFLICT);
    suspend_one_partition(false);
    collect();
    assert_int_equal(needed_bytes(), MEMBER_BYTES);
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, begin, end)
    const struct CMUnitTest tests[] = {
        TEST(any_range_reads_back_across_blobs_and_pages),
        TEST(a_stale_location_is_fetched_again_and_is_no_damage),
        TEST(many_views_are_read_together_also_from_stale_locations),
        TEST(a_stale_location_that_cannot_be_fetched_again_is_no_damage),
        TEST(real_damage_is_reported_as_the_extents),
        TEST(a_read_goes_on_while_its_key_its_bucket_and_its_blob_go),
        TEST(only_what_an_open_extent_holds_can_be_entered),
        TEST(an_entry_holds_until_its_expiry_and_serves_no_longer),
        TEST(an_upload_enters_once_and_stays_while_it_lasts),
        TEST(referrers_fill_pages_up_to_their_limit),
        TEST(an_entry_keeps_just_what_some_version_names),
        TEST(an_entry_that_is_renewed_after_its_proof_stays),
        TEST(a_read_that_began_after_one_proof_counts_for_the_next),
        TEST(a_rewrite_drops_only_what_no_entry_has),
        TEST(the_audit_finds_what_lost_notices_left),
        TEST(the_last_referrer_takes_the_blobs_and_later_the_record),
        TEST(no_late_creator_revives_an_extent),
        TEST(a_second_creator_enters_only_with_the_same_bytes),
        TEST(adopted_shards_are_named_when_their_key_and_bucket_are_gone),
        TEST(a_frozen_body_keeps_its_entry_past_every_expiry),
        TEST(a_body_that_thaws_gives_up_its_entry),
        TEST(an_extent_frees_no_shard_that_its_source_names),
        TEST(an_orphan_of_an_extent_is_told_by_its_location),
        TEST(nothing_shrinks_while_any_partition_is_suspended),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
