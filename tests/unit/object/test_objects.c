/* Objects, versions and buckets on a real node. */
#include "tests/unit/object/lake.h"

#include "metadata/store/kv.h"
#include "tarn/base/clock.h"
#include "tarn/base/thread.h"
#include "tarn/multipart.h"

#define KEY SLICE("key")
#define BLOB_SIZE (100 * KIB)

#define STORE_BYTES (64 * MIB)

static _Atomic uint64_t store_free_bytes = STORE_BYTES;

__typeof__(kv_folder_space) __wrap_kv_folder_space;
__typeof__(cluster_has_inline_room) __wrap_cluster_has_inline_room;

int __wrap_kv_folder_space(const char *path, uint64_t *total_bytes, uint64_t *free_bytes, struct error *err)
{
    (void)path, (void)err;
    *total_bytes = STORE_BYTES;
    *free_bytes = store_free_bytes;
    return 0;
}

/* As if every write came before the next heartbeat. */
bool __wrap_cluster_has_inline_room(struct cluster *cluster, const struct catalog *catalog,
                                    const struct record_key *key)
{
    (void)cluster, (void)catalog, (void)key;
    return true;
}

static int reason_of_read(const char *version_id)
{
    struct slice bytes;

    return lake_read((struct object_query){.key = KEY, .version_id = slice_from(version_id)}, &bytes);
}

static void check_spans(struct slice bytes, uint64_t *random)
{
    struct object_query past = {.key = KEY, .span = SPAN_RANGE, .first = bytes.size, .last = UINT64_MAX};
    struct slice found;

    assert_int_equal(lake_read(past, &found), S3_INVALID_RANGE);
    for (int i = 0; i < 4 && bytes.size > 0; i++) {
        size_t first = seed_below(random, bytes.size);
        size_t count = 1 + seed_below(random, bytes.size);
        struct object_query range = {
            .key = KEY, .span = SPAN_RANGE, .first = first, .last = first + count - 1};
        struct object_query suffix = {.key = KEY, .span = SPAN_SUFFIX, .suffix_size = count};

        assert_int_equal(lake_read(range, &found), 0);
        assert_true(slice_equal(found, slice_take(slice_skip(bytes, first), count)));
        assert_int_equal(lake_read(suffix, &found), 0);
        assert_true(slice_equal(found, slice_skip(bytes, bytes.size - count)));
    }
}

static void each_size_class_reads_back_and_is_released_when_replaced(void **state)
{
    const size_t sizes[] = {0, 1, 16 * KIB, 16 * KIB + 1, 256 * KIB, 256 * KIB + 1, 3 * MIB};
    uint64_t random = seed_choose();

    (void)state;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct slice bytes = lake_bytes(sizes[i], i);

        lake_put(KEY, bytes);
        lake_expect(KEY, NULL, bytes);
        check_spans(bytes, &random);
    }
    assert_false(lake_delete(KEY, NULL).delete_marker);
    assert_int_equal(reason_of_read(NULL), S3_NO_SUCH_KEY);
    assert_int_equal(lake_release_count(), 4);
    for (size_t i = 0; i < 4; i++)
        assert_false(lake_release_is_named(i));
}

static void inline_objects_go_to_the_drives_as_soon_as_the_store_is_nearly_full(void **state)
{
    struct slice bytes = lake_bytes(16 * KIB, 0);

    (void)state;
    store_free_bytes = 3 * MIB;
    for (int i = 0; i < 10; i++) /* more than the store writes between two measurements */
        lake_put(KEY, bytes);
    lake_expect(KEY, NULL, bytes);
    size_t released = lake_release_count();
    lake_put(KEY, bytes);
    assert_int_equal(lake_release_count(), released + 1);
    store_free_bytes = STORE_BYTES;
}

static void a_body_of_the_wrong_length_stores_nothing(void **state)
{
    struct object_attributes attributes = {0};
    struct object_writer *writer = NULL;
    struct object_info info;

    (void)state;
    assert_ok(object_writer_new(lake.objects, &lake.session, KEY, 3, NULL, &writer, &err));
    assert_ok(object_writer_write(writer, SLICE("ab"), &err));
    assert_refused(object_writer_write(writer, SLICE("cd"), &err), S3_INVALID_REQUEST);
    assert_refused(object_writer_commit(writer, &attributes, SLICE("0"), NULL, &lake.arena, &info, &err),
                   S3_INCOMPLETE_BODY);
    object_writer_free(writer);
    assert_int_equal(reason_of_read(NULL), S3_NO_SUCH_KEY);
}

static void conditions_say_which_of_them_failed(void **state)
{
    struct write_conditions create_only = {.if_none_match = SLICE("*")};
    struct write_conditions other = {.if_match = SLICE("\"other\"")};
    struct session *session = &lake.session;
    struct delete_result deleted;
    struct object_info info;

    (void)state;
    assert_refused(lake_try_put(session, KEY, SLICE("a"), &other, &lake.arena, &info, &err), S3_NO_SUCH_KEY);
    assert_ok(lake_try_put(session, KEY, SLICE("a"), &create_only, &lake.arena, &info, &err));

    struct write_conditions same = {
        .if_match = slice_from(arena_printf(&lake.arena, "\"x\", \"%.*s\"", SLICE_ARGS(info.etag)))};
    assert_refused(lake_try_put(session, KEY, SLICE("b"), &create_only, &lake.arena, &info, &err),
                   S3_IF_NONE_MATCH_FAILED);
    assert_refused(lake_try_put(session, KEY, SLICE("b"), &other, &lake.arena, &info, &err),
                   S3_IF_MATCH_FAILED);
    assert_refused(object_delete(lake.objects, session, KEY, slice_from(NULL), &other, &deleted, &err),
                   S3_IF_MATCH_FAILED);
    lake_expect(KEY, NULL, SLICE("a"));
    assert_ok(lake_try_put(session, KEY, SLICE("b"), &same, &lake.arena, &info, &err));
    lake_expect(KEY, NULL, SLICE("b"));
}

static void versioning_goes_from_off_to_enabled_to_suspended(void **state)
{
    (void)state;
    assert_true(lake_put(KEY, SLICE("before")).is_null_version);
    lake_set_versioning(VERSIONING_ENABLED);

    struct object_info kept = lake_put(KEY, SLICE("kept"));
    struct delete_result marker = lake_delete(KEY, NULL);
    assert_false(kept.is_null_version);
    assert_true(marker.delete_marker);
    assert_int_equal(reason_of_read(NULL), S3_NO_SUCH_KEY);
    assert_int_equal(reason_of_read(marker.version_id.text), S3_METHOD_NOT_ALLOWED);
    lake_expect(KEY, "null", SLICE("before"));
    assert_true(lake_delete(KEY, marker.version_id.text).delete_marker);
    assert_int_equal(reason_of_read(marker.version_id.text), S3_NO_SUCH_VERSION);
    assert_int_equal(reason_of_read("nonsense"), S3_INVALID_ARGUMENT);
    lake_expect(KEY, NULL, SLICE("kept"));

    lake_set_versioning(VERSIONING_SUSPENDED);
    lake_put(KEY, SLICE("after"));
    lake_expect(KEY, "null", SLICE("after"));
    assert_string_equal(lake_delete(KEY, NULL).version_id.text, "null");
    assert_int_equal(reason_of_read("null"), S3_METHOD_NOT_ALLOWED);
    lake_expect(KEY, kept.version_id.text, SLICE("kept"));
    assert_refused(bucket_delete(lake.objects, &lake.session, &err), S3_BUCKET_NOT_EMPTY);
}

static void an_old_version_can_be_tagged(void **state)
{
    struct pair tag = {SLICE("stage"), SLICE("raw")};
    struct object_amendment amendment = {.tags = &(struct pairs){&tag, 1}};
    SCOPED(object_view) view = {0};
    struct object_info info;

    (void)state;
    lake_set_versioning(VERSIONING_ENABLED);
    struct object_info old = lake_put(KEY, SLICE("old"));
    struct object_query query = {.key = KEY, .version_id = slice_from(old.version_id.text)};
    lake_put(KEY, SLICE("new"));
    assert_ok(object_amend(lake.objects, &lake.session, KEY, query.version_id, &amendment, &lake.arena, &info,
                           &err));

    assert_ok(object_open(lake.objects, &lake.session, &query, &view, &err));
    assert_int_equal(view.info.attributes.tags.count, 1);
    assert_false(view.info.is_latest);
    assert_int_equal(view.info.modified_ms, old.modified_ms);
    assert_ok(object_open(lake.objects, &lake.session, &(struct object_query){.key = KEY}, &view, &err));
    assert_int_equal(view.info.attributes.tags.count, 0);
}

static void a_copy_onto_the_same_key_keeps_its_blob_named(void **state)
{
    struct slice bytes = lake_bytes(BLOB_SIZE, 1);
    struct self_copy copy = {.key = KEY};
    struct object_info second;

    (void)state;
    lake_put(KEY, bytes);
    assert_ok(object_copy_onto_self(lake.objects, &lake.session, &copy, &lake.arena, NULL, &second, &err));
    assert_int_equal(lake_release_count(), 0);

    lake_set_versioning(VERSIONING_ENABLED);
    assert_ok(object_copy_onto_self(lake.objects, &lake.session, &copy, &lake.arena, NULL, &second, &err));
    lake_put(KEY, SLICE("buries both"));
    lake_delete(KEY, "null");
    assert_true(lake_release_is_named(0));
    lake_expect(KEY, second.version_id.text, bytes);
    lake_delete(KEY, second.version_id.text);
    assert_false(lake_release_is_named(1));
}

static int lose_the_answer(size_t number, struct error *err)
{
    (void)number;
    return error_set(err, ERR_UNKNOWN_OUTCOME, "no answer");
}

static void a_blob_whose_commit_is_in_doubt_is_left_to_reclaim(void **state)
{
    struct object_info info;
    struct error failure;

    (void)state;
    lake_on_change(lose_the_answer);
    assert_int_equal(
        lake_try_put(&lake.session, KEY, lake_bytes(BLOB_SIZE, 1), NULL, &lake.arena, &info, &failure),
        ERR_UNKNOWN_OUTCOME);
    assert_int_equal(lake_release_count(), 1);
    assert_false(lake_release_is_named(0));
}

static int sweep_first(size_t number, struct error *err)
{
    (void)number;
    (void)err;
    lake_advance_ballots(KEY, 30 * DAY_MS);
    return 0;
}

static void a_blob_that_the_orphan_sweep_has_barred_cannot_enter(void **state)
{
    struct object_info info;
    struct error failure;

    (void)state;
    lake_on_change(sweep_first);
    assert_int_equal(
        lake_try_put(&lake.session, KEY, lake_bytes(BLOB_SIZE, 1), NULL, &lake.arena, &info, &failure),
        ERR_TIMEOUT);
    assert_int_equal(reason_of_read(NULL), S3_NO_SUCH_KEY);
}

/* ---- Buckets ---- */

static int mark_bucket(struct catalog *draft, void *argument, struct error *err)
{
    struct bucket_entry *bucket = catalog_edit_bucket(draft, catalog_bucket(draft, lake.bucket)->id);

    (void)argument;
    (void)err;
    bucket->state = BUCKET_DELETING;
    bucket->delete_token = 1;
    return 1;
}

static void a_crashed_deleter_blocks_neither_writers_nor_the_next_deleter(void **state)
{
    (void)state;
    assert_ok(cluster_change(lake.cluster, mark_bucket, NULL, &err));
    lake_put(KEY, SLICE("a"));
    assert_int_equal(lake.session.bucket->state, BUCKET_ACTIVE);

    lake_delete(KEY, NULL);
    assert_ok(cluster_change(lake.cluster, mark_bucket, NULL, &err));
    assert_ok(bucket_delete(lake.objects, &lake.session, &err));
    assert_refused(session_confirm(&lake.session, &err), S3_NO_SUCH_BUCKET);
}

static int remove_bucket(struct catalog *draft, void *argument, struct error *err)
{
    (void)err;
    catalog_remove_bucket(draft, catalog_bucket_by_id(draft, *(const uint64_t *)argument));
    return 1;
}

static uint64_t count_objects(uint64_t bucket)
{
    SCOPED(session) session = {0};
    struct usage usage = {0};

    session_init(&session, lake.cluster);
    assert_ok(register_usage(&session.caller, bucket, &usage, &err));
    return usage.of[USAGE_LIVE_OBJECTS];
}

/* As if the write had surfaced after the deleter's scan. Returns the bucket's id. */
static uint64_t leave_an_object_in_a_deleted_bucket(void **state)
{
    uint64_t bucket = lake.session.bucket->id;

    lake_put(KEY, SLICE("left"));
    assert_ok(cluster_change(lake.cluster, remove_bucket, &bucket, &err));
    lake_end_test(state);
    lake_begin_test(state);
    lake_put(KEY, SLICE("kept"));
    return bucket;
}

static void tidying_takes_the_records_of_deleted_buckets_only(void **state)
{
    uint64_t gone = leave_an_object_in_a_deleted_bucket(state);

    assert_ok(objects_tidy(lake.objects, NULL, NULL, &err));
    lake_await_no_records(gone, RECORD_OBJECT);
    lake_expect(KEY, NULL, SLICE("kept"));
}

static void tidying_takes_the_counters_of_deleted_buckets_only(void **state)
{
    uint64_t gone = leave_an_object_in_a_deleted_bucket(state);

    assert_int_equal(count_objects(gone), 1);
    objects_tidy_own_stores(lake.objects);
    assert_int_equal(count_objects(gone), 0);
    assert_int_equal(count_objects(lake.session.bucket->id), 1);
}

struct racer {
    struct session session;
    int64_t delay_us;
    struct error err;
    int result;
};

static void put_in_race(void *argument)
{
    struct racer *racer = argument;
    SCOPED(arena) arena = {0};
    struct object_info info;

    clock_sleep_us(racer->delay_us);
    racer->result = lake_try_put(&racer->session, KEY, SLICE("a"), NULL, &arena, &info, &racer->err);
}

static void race_a_writer_with_a_deleter(int64_t delay_us)
{
    struct racer writer = {0};
    struct thread *thread = NULL;
    struct error failure;

    session_init(&writer.session, lake.cluster);
    assert_ok(session_select_bucket(&writer.session, lake.bucket, &err));
    writer.delay_us = delay_us;
    assert_ok(thread_start("writer", put_in_race, &writer, &thread, &err));
    int deleted = bucket_delete(lake.objects, &lake.session, &failure);
    thread_join(thread);
    session_release(&writer.session);

    assert_true((deleted == 0) != (writer.result == 0));
    /* A write that one store took before the flag reached the others is in doubt, and gets a 503. */
    if (deleted == 0)
        assert_true(writer.err.reason == S3_NO_SUCH_BUCKET || writer.err.code == ERR_UNKNOWN_OUTCOME);
    else
        lake_expect(KEY, NULL, SLICE("a"));
}

static void of_a_writer_and_a_deleter_exactly_one_succeeds(void **state)
{
    uint64_t random = seed_choose();

    for (int i = 0; i < 20; i++) {
        race_a_writer_with_a_deleter((int64_t)seed_below(&random, 2000));
        lake_end_test(state);
        lake_begin_test(state);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAKE_TEST(each_size_class_reads_back_and_is_released_when_replaced),
        LAKE_TEST(a_body_of_the_wrong_length_stores_nothing),
        LAKE_TEST(conditions_say_which_of_them_failed),
        LAKE_TEST(versioning_goes_from_off_to_enabled_to_suspended),
        LAKE_TEST(an_old_version_can_be_tagged),
        LAKE_TEST(a_copy_onto_the_same_key_keeps_its_blob_named),
        LAKE_TEST(a_blob_whose_commit_is_in_doubt_is_left_to_reclaim),
        LAKE_TEST(a_blob_that_the_orphan_sweep_has_barred_cannot_enter),
        LAKE_TEST(a_crashed_deleter_blocks_neither_writers_nor_the_next_deleter),
        LAKE_TEST(of_a_writer_and_a_deleter_exactly_one_succeeds),
        LAKE_TEST(tidying_takes_the_records_of_deleted_buckets_only),
        LAKE_TEST(tidying_takes_the_counters_of_deleted_buckets_only),
        LAKE_TEST(inline_objects_go_to_the_drives_as_soon_as_the_store_is_nearly_full),
    };

    return cmocka_run_group_tests(tests, lake_open, lake_close);
}
