/* Lifecycle rules on a real node: when things fall due, and that only the round's own view deletes. */
#include "tests/unit/object/lake.h"

#include "tarn/lifecycle.h"

#define KEY SLICE("key")

static int put_document(struct catalog *draft, void *argument, struct error *err)
{
    (void)err;
    catalog_edit_bucket(draft, catalog_bucket(draft, lake.bucket)->id)->documents[BUCKET_LIFECYCLE] =
        arena_copy(&draft->arena, buffer_slice(argument));
    return 1;
}

/* The test's session learns of it only when a store refuses its catalog. */
static void publish(struct lifecycle_rule rule)
{
    struct lifecycle lifecycle = {.rules = {&rule, 1, 1}};
    SCOPED(buffer) document = {0};

    lifecycle_encode(&lifecycle, &document);
    assert_ok(cluster_change(lake.cluster, put_document, &document, &err));
}

/* What the job has in hand when it calls lifecycle_apply. */
struct scanned {
    struct lifecycle lifecycle;
    struct record_key name;
    struct record row;
};

static struct scanned scan_first(enum record_kind kind)
{
    struct scanned scanned = {.name = {.bucket = lake.session.bucket->id, .kind = kind}};
    struct scan_range range = {.bucket = scanned.name.bucket, .kind = kind, .expected = 1};
    struct register_scan *scan = register_scan_new(&lake.session.caller, &range);
    struct error failure;

    assert_int_equal(register_scan_next(scan, &scanned.name.name, &scanned.row, &failure), 1);
    scanned.name.name = arena_copy(&lake.arena, scanned.name.name);
    register_scan_free(scan);
    assert_ok(register_read(&lake.session.caller, &scanned.name, 0, &lake.arena, &scanned.row, &err));
    assert_ok(lifecycle_of_bucket(lake.session.bucket, &lake.arena, &scanned.lifecycle, &err));
    return scanned;
}

static uint64_t removed_at(const struct scanned *scanned, int64_t now_ms)
{
    struct expiry_counts counts = {0};

    assert_ok(lifecycle_apply(lake.objects, &lake.session, &scanned->lifecycle, &scanned->name, &scanned->row,
                              now_ms, &counts, &err));
    return counts.objects + counts.noncurrent_versions + counts.delete_markers + counts.uploads;
}

static int64_t midnight_after(int64_t time_ms, int days)
{
    return time_ms - time_ms % DAY_MS + (days + 1) * DAY_MS;
}

static void an_object_goes_at_the_midnight_after_its_days_and_its_space_follows(void **state)
{
    int64_t due_ms = midnight_after(lake_put(KEY, lake_bytes(MIB, 1)).modified_ms, 3);

    (void)state;
    publish((struct lifecycle_rule){.enabled = true, .expire_days = 3});
    struct scanned scanned = scan_first(RECORD_OBJECT);
    assert_int_equal(removed_at(&scanned, due_ms - 1), 0);
    assert_int_equal(removed_at(&scanned, due_ms), 1);
    lake_await_releases(1);
    assert_false(lake_release_is_named(0));
}

static void a_noncurrent_version_ages_from_when_it_was_replaced(void **state)
{
    struct lifecycle_rule rule = {.enabled = true, .noncurrent_days = 2, .noncurrent_kept = 1};
    struct lifecycle lifecycle = {.rules = {&rule, 1, 1}, .day_ms = DAY_MS};
    struct object_info version = {.modified_ms = 1, .noncurrent_ms = 100 * DAY_MS + 1};

    (void)state;
    assert_null(lifecycle_noncurrent_expiry(&lifecycle, KEY, &version, 0).rule);
    assert_int_equal(lifecycle_noncurrent_expiry(&lifecycle, KEY, &version, 1).due_ms, 103 * DAY_MS);
}

static void what_was_written_after_the_scan_is_judged_for_itself(void **state)
{
    (void)state;
    lake_put(KEY, SLICE("a"));
    publish((struct lifecycle_rule){
        .enabled = true, .expire_date_ms = DAY_MS, .filter = {.has_smaller_than = true, .smaller_than = 2}});
    struct scanned scanned = scan_first(RECORD_OBJECT);
    lake_put(KEY, SLICE("larger"));
    assert_int_equal(removed_at(&scanned, INT64_MAX), 0);
    lake_expect(KEY, NULL, SLICE("larger"));
}

static void a_rule_that_was_disabled_after_the_scan_removes_nothing(void **state)
{
    struct lifecycle_rule rule = {.expire_days = 1, .abort_days = 1};
    struct upload_info upload;

    (void)state;
    lake_put(KEY, SLICE("a"));
    assert_ok(multipart_create(lake.objects, &lake.session, KEY, &(struct object_attributes){0},
                               CHECKSUM_NONE, CHECKSUM_TYPE_UNSET, &lake.arena, &upload, &err));
    for (enum record_kind kind = RECORD_OBJECT; kind <= RECORD_UPLOAD; kind++) {
        rule.enabled = true;
        publish(rule);
        struct scanned scanned = scan_first(kind);
        rule.enabled = false;
        publish(rule);
        assert_int_equal(removed_at(&scanned, INT64_MAX), 0);
        rule.enabled = true;
        publish(rule);
        assert_int_equal(removed_at(&scanned, INT64_MAX), 1);
    }
}

static void versioning_that_was_enabled_after_the_scan_keeps_the_data(void **state)
{
    SCOPED(session) other = {0};

    (void)state;
    lake_put(KEY, SLICE("a"));
    publish((struct lifecycle_rule){.enabled = true, .expire_days = 1});
    struct scanned scanned = scan_first(RECORD_OBJECT);
    session_init(&other, lake.cluster);
    assert_ok(session_select_bucket(&other, lake.bucket, &err));
    assert_ok(bucket_set_versioning(&other, VERSIONING_ENABLED, &err));
    assert_int_equal(removed_at(&scanned, INT64_MAX), 1);
    lake_expect(KEY, "null", SLICE("a"));
}

static void a_rule_with_a_critical_field_of_a_newer_version_is_not_applied(void **state)
{
    (void)state;
    for (int critical = 0; critical < 2; critical++) {
        SCOPED(buffer) document = {0};
        size_t mark = field_begin_nested(&document, 1);
        struct lifecycle lifecycle;
        struct error failure;

        field_put_uint(&document, 999 | (critical ? FIELD_CRITICAL : 0), 1);
        field_end_nested(&document, mark);
        struct bucket_entry bucket = {.documents[BUCKET_LIFECYCLE] = buffer_slice(&document)};
        assert_int_equal(lifecycle_of_bucket(&bucket, &lake.arena, &lifecycle, &failure),
                         critical ? ERR_UNSUPPORTED : 0);
    }
}

static void nothing_expires_while_a_later_version_may_yet_be_restored(void **state)
{
    (void)state;
    lake_put(KEY, SLICE("a"));
    publish((struct lifecycle_rule){.enabled = true, .expire_days = 1});
    struct scanned scanned = scan_first(RECORD_OBJECT);
    lake_suspend_reclaim();
    assert_int_equal(removed_at(&scanned, INT64_MAX), 0);
    lake_expect(KEY, NULL, SLICE("a"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAKE_TEST(an_object_goes_at_the_midnight_after_its_days_and_its_space_follows),
        cmocka_unit_test(a_noncurrent_version_ages_from_when_it_was_replaced),
        LAKE_TEST(what_was_written_after_the_scan_is_judged_for_itself),
        LAKE_TEST(a_rule_that_was_disabled_after_the_scan_removes_nothing),
        LAKE_TEST(versioning_that_was_enabled_after_the_scan_keeps_the_data),
        LAKE_TEST(a_rule_with_a_critical_field_of_a_newer_version_is_not_applied),
    };
    const struct CMUnitTest alone[] = {
        LAKE_TEST_ALONE(nothing_expires_while_a_later_version_may_yet_be_restored),
    };

    return cmocka_run_group_tests(tests, lake_open, lake_close) + cmocka_run_group_tests(alone, NULL, NULL);
}
