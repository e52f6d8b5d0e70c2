/* Single records are lost or put back by hand on a real node, and a pass must mend each case. */
#include "tests/unit/object/lake.h"

#include <string.h>

#include "server/consolidate/pack.h"
#include "server/object/extent_record.h"
#include "server/object/history.h"
#include "server/object/objects.h"
#include "server/relink/relink.h"
#include "tarn/blob_refs.h"
#include "tarn/copy.h"
#include "tarn/members.h"

#define SMALL (40 * KIB)
#define LARGE (2 * MIB)
#define A SLICE("a")
#define B SLICE("b")

static struct scheduler *scheduler;
static struct relinker *relinker;

static int begin(void **state)
{
    lake_begin_alone(state);
    scheduler = scheduler_new(lake.cluster, lake.objects->gc_queue, lake.objects);
    relinker = relink_register(scheduler_context(scheduler));
    assert_ok(scheduler_start(scheduler, &err));
    return 0;
}

static int end(void **state)
{
    scheduler_stop(scheduler);
    scheduler_free(scheduler);
    return lake_end_alone(state);
}

/* ---- Records ---- */

static struct record_key key_of(struct slice name)
{
    return object_key(lake.session.bucket->id, name);
}

struct saved {
    struct record_key key;
    struct record row;
    struct page *pages;
};

static struct saved save(struct record_key key)
{
    struct saved saved = {.key = key};

    assert_ok(register_read(&lake.session.caller, &key, 0, &lake.arena, &saved.row, &err));
    saved.pages = ARENA_ARRAY(&lake.arena, struct page, saved.row.page_count);
    for (size_t i = 0; i < saved.row.page_count; i++) {
        saved.pages[i].id = saved.row.page_ids[i];
        assert_ok(register_read_page(&lake.session.caller, &key, saved.pages[i].id, &lake.arena,
                                     &saved.pages[i].bytes, &err));
    }
    return saved;
}

static int write_saved(struct round *round, void *argument, struct error *failure)
{
    struct saved *saved = argument;

    (void)failure;
    round->next = saved->row;
    round->new_pages.items = saved->pages;
    round->new_pages.count = saved->row.page_count;
    return ROUND_WRITE;
}

static void put_back(struct saved saved)
{
    assert_ok(register_change(&lake.session.caller, &saved.key,
                              &(struct change){.apply = write_saved, .argument = &saved}, &lake.arena, NULL,
                              &err));
}

static struct version version_of(struct slice name)
{
    struct saved saved = save(key_of(name));
    struct object_record record;

    assert_ok(object_record_decode(&saved.row, &lake.arena, &record, &err));
    return record.current;
}

static struct blob blob_of(struct slice name)
{
    struct blob blob;

    assert_ok(blob_decode(version_of(name).blob, &lake.arena, &blob, &err));
    return blob;
}

static const struct extent_range *range_of(struct slice name)
{
    assert_int_equal(version_of(name).ranges.count, 1);
    return version_of(name).ranges.items;
}

static struct extent_blobs blobs_of(const uint8_t *id)
{
    struct extent_blobs blobs;
    struct extent extent;

    assert_ok(extent_read(&lake.session, id, &lake.arena, &extent, &blobs, NULL, &err));
    return blobs;
}

/* NULL unless the extent is open, and the key's entry has the range. */
static const struct referrer *entry_for(struct slice name, const struct extent_range *range)
{
    struct referrers referrers;
    struct extent extent;

    assert_ok(extent_read(&lake.session, range->extent, &lake.arena, &extent, NULL, &referrers, &err));
    for (size_t i = 0; extent_is_open(&extent) && i < referrers.count; i++)
        if (slice_equal(referrers.items[i].key, name) &&
            intervals_cover(&referrers.items[i].ranges, range->offset, range->size))
            return &referrers.items[i];
    return NULL;
}

static void expect_linked(struct slice name, struct slice bytes)
{
    assert_non_null(entry_for(name, range_of(name)));
    lake_expect(name, NULL, bytes);
}

/* ---- What moves bytes ---- */

static void consolidate(struct slice name)
{
    struct batch_task task = {.context = scheduler_context(scheduler)};
    struct record_key key = key_of(name);
    SCOPED(sources) sources = {0};

    assert_ok(sources_add_key(&sources, task.context, &lake.session, &key, NULL, &err));
    pack_sources(&task, &lake.session, &sources);
    assert_string_equal(task.failure.message, "");
}

/* Into a part of the upload, unless that is empty. */
static void copy(struct slice source, struct slice name, struct slice upload)
{
    SCOPED(object_view) view = {0};
    struct object_writer *writer = NULL;

    assert_ok(object_open(lake.objects, &lake.session,
                          &(struct object_query){.key = source, .with_bytes = true}, &view, &err));
    if (upload.size == 0) {
        assert_ok(object_copy_new(lake.objects, &lake.session, name, &view, NULL, &writer, &err));
        assert_ok(object_copy(writer, &view, &(struct copy_options){0}, &lake.arena, &(struct object_info){0},
                              &err));
    } else {
        assert_ok(part_copy_new(lake.objects, &lake.session, name, upload, 1, &view, &lake.arena,
                                &(struct upload_info){0}, &writer, &err));
        assert_ok(part_copy(writer, &view, CHECKSUM_NONE, &lake.arena, &(struct part_info){0}, &err));
    }
    object_writer_free(writer);
}

/* Returns the extent as it was before B entered. */
static struct saved share_a_with_b(void)
{
    lake_put(A, lake_bytes(LARGE, 0));
    copy(A, SLICE("first"), (struct slice){0});
    struct saved before = save(extent_key(range_of(A)->extent));
    copy(A, B, (struct slice){0});
    return before;
}

static int remove_referrers(struct round *round, void *unused, struct error *failure)
{
    struct extent_edit edit;

    (void)unused;
    if (extent_edit_begin(&edit, round, failure) < 0)
        return failure->code;
    edit.extent.referrer_pages.count = 0;
    return extent_edit_finish(&edit, failure);
}

/* ---- The pass ---- */

static int suspend_partition(struct catalog *draft, void *key, struct error *failure)
{
    (void)failure;
    draft->map.partitions[register_partition_of(&draft->map, key)].reclaim_suspended = true;
    return 1;
}

/* As if only this record's partition had been re-formed. */
static struct relink_report relink(struct record_key hit)
{
    struct relink_report report;

    assert_ok(cluster_change(lake.cluster, suspend_partition, &hit, &err));
    assert_ok(session_confirm(&lake.session, &err));
    relinker_ask(relinker, registers_now_us(lake.session.caller.registers), 10 * MINUTE_MS, &lake.arena,
                 &report);
    assert_true(report.ended);
    assert_string_equal(report.failure.message, "");
    return report;
}

/* ---- The tests ---- */

static void test_a_key_that_was_spared_enters_an_extent_that_is_older(void **state)
{
    (void)state;
    struct saved extent = share_a_with_b();
    put_back(extent);

    assert_int_equal(relink(extent.key).counts[RELINK_ENTERED], 1);
    expect_linked(B, lake_bytes(LARGE, 0));
}

static void test_a_key_that_came_back_opens_an_extent_that_was_spared(void **state)
{
    (void)state;
    share_a_with_b();
    assert_ok(extent_change(&lake.session, range_of(B)->extent, &(struct change){.apply = remove_referrers},
                            &lake.arena, NULL, &err));

    assert_int_equal(relink(key_of(B)).counts[RELINK_SHARDS], 0);
    expect_linked(B, lake_bytes(LARGE, 0));
}

static void test_an_extent_of_adopted_blobs_is_rebuilt_from_their_headers(void **state)
{
    (void)state;
    struct record_key extent = share_a_with_b().key;
    put_back((struct saved){.key = extent});

    assert_int_equal(relink(extent).counts[RELINK_FOUND], 3);
    expect_linked(A, lake_bytes(LARGE, 0));
    expect_linked(B, lake_bytes(LARGE, 0));
    assert_true(blobs_of(extent.name.data).items[0].adopted);
}

static void test_a_copied_part_enters_with_its_upload(void **state)
{
    struct upload_info upload;

    (void)state;
    struct saved extent = share_a_with_b();
    assert_ok(multipart_create(lake.objects, &lake.session, SLICE("upload"), &(struct object_attributes){0},
                               CHECKSUM_NONE, CHECKSUM_TYPE_UNSET, &lake.arena, &upload, &err));
    copy(A, SLICE("upload"), slice_from(upload.id.text));
    put_back(extent);

    relink(extent.key);
    const struct referrer *entry = entry_for(SLICE("upload"), range_of(A));
    assert_true(entry && entry->uploads.count == 1);
}

static void test_a_key_from_before_consolidation_finds_its_bytes_in_a_table(void **state)
{
    (void)state;
    lake_put(A, lake_bytes(SMALL, 0));
    struct saved before = save(key_of(A));
    struct blob blob = blob_of(A);
    consolidate(A);
    assert_int_equal(blob_delete(&lake.session, &blob), 0);
    put_back(before);

    assert_int_equal(relink(before.key).counts[RELINK_FOUND], 1);
    expect_linked(A, lake_bytes(SMALL, 0));
    assert_int_equal(save(before.key).row.changed_us, before.row.changed_us);
}

static void test_a_key_whose_shards_have_all_moved_needs_no_scrub(void **state)
{
    struct blob_owner owner = {.bucket = lake.session.bucket->id, .key = A};
    struct blob_rebuild rebuild = {0};

    (void)state;
    lake_put(A, lake_bytes(LARGE, 0));
    struct blob blob = blob_of(A);
    for (uint32_t i = 0; i < blob_width(&blob); i++)
        rebuild.drives[i] = blob.shards[i].drive;
    assert_ok(blob_rebuild(&lake.session, &owner, &blob, &rebuild, &err));
    assert_int_equal(blob_delete(&lake.session, &blob), 0);

    assert_int_equal(relink(key_of(A)).counts[RELINK_FOUND], 1);
    expect_linked(A, lake_bytes(LARGE, 0));
}

/* The scrub never goes back from a wide blob to a narrow one. */
static void test_a_key_whose_widened_blob_is_gone_takes_the_one_before(void **state)
{
    struct blob_swap swap = {.owner = {.bucket = lake.session.bucket->id, .key = A}};
    struct record_key key = key_of(A);

    (void)state;
    lake_put(A, lake_bytes(LARGE, 0));
    swap.before = blob_of(A);
    swap.before.wanted = (struct profile){swap.before.layout.k, swap.before.layout.m};
    assert_ok(blob_widen(&lake.session, &swap.owner, &swap.before, &lake.arena, &swap.after, &swap.expiry_us,
                         &err));
    assert_ok(blob_refs_swap(&lake.session, &key, &swap, 1, &err));
    assert_true(swap.applied);
    assert_int_equal(blob_delete(&lake.session, &swap.after), 0);

    assert_int_equal(relink(key).counts[RELINK_FOUND], 1);
    expect_linked(A, lake_bytes(LARGE, 0));
}

static void test_an_extent_whose_blob_is_gone_takes_the_bytes_from_elsewhere_or_drops_it(void **state)
{
    (void)state;
    lake_put(A, lake_bytes(SMALL, 0));
    consolidate(A);
    struct record_key extent = extent_key(range_of(A)->extent);
    assert_int_equal(blob_delete(&lake.session, &blobs_of(extent.name.data).items[0].blob), 0);

    /* No GC runs, so the first blob is still there. */
    assert_int_equal(relink(extent).counts[RELINK_FOUND], 1);
    expect_linked(A, lake_bytes(SMALL, 0));
    assert_int_equal(blobs_of(extent.name.data).count, 0);
}

static void test_a_key_whose_bytes_are_nowhere_is_listed(void **state)
{
    (void)state;
    struct record_key extent = share_a_with_b().key;
    lake_delete(A, NULL);
    lake_delete(SLICE("first"), NULL);
    assert_int_equal(blob_delete(&lake.session, &blobs_of(extent.name.data).items[0].blob), 0);

    struct relink_report report = relink(extent);
    assert_int_equal(report.lost.count, 1);
    assert_true(slice_equal(report.lost.items[0].key, B));
    assert_int_equal(report.counts[RELINK_UNHEARD], 0);
}

static void test_a_pass_from_before_a_restore_resumes_nothing(void **state)
{
    struct error failure;

    (void)state;
    struct relink_basis basis = relink(key_of(A)).basis;
    assert_ok(relink_check_basis(&basis, lake.session.catalog, &err));
    assert_ok(cluster_owe_scrub(lake.cluster, &err));
    assert_ok(session_confirm(&lake.session, &err));

    assert_int_equal(relink_check_basis(&basis, lake.session.catalog, &failure), ERR_CONFLICT);
    assert_int_equal(cluster_resume_reclaim(lake.cluster, basis.scrub_ticket, &failure), ERR_CONFLICT);
}

#define RELINK_TEST(function) cmocka_unit_test_setup_teardown(function, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RELINK_TEST(test_a_key_that_was_spared_enters_an_extent_that_is_older),
        RELINK_TEST(test_a_key_that_came_back_opens_an_extent_that_was_spared),
        RELINK_TEST(test_an_extent_of_adopted_blobs_is_rebuilt_from_their_headers),
        RELINK_TEST(test_a_copied_part_enters_with_its_upload),
        RELINK_TEST(test_a_key_from_before_consolidation_finds_its_bytes_in_a_table),
        RELINK_TEST(test_a_key_whose_shards_have_all_moved_needs_no_scrub),
        RELINK_TEST(test_a_key_whose_widened_blob_is_gone_takes_the_one_before),
        RELINK_TEST(test_an_extent_whose_blob_is_gone_takes_the_bytes_from_elsewhere_or_drops_it),
        RELINK_TEST(test_a_key_whose_bytes_are_nowhere_is_listed),
        RELINK_TEST(test_a_pass_from_before_a_restore_resumes_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
