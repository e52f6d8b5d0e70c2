/* Multipart uploads on a real node, with a Complete that is stopped or raced at each of its steps. */
#include "tests/unit/object/lake.h"

#include "server/object/change.h"
#include "server/object/upload.h"
#include "tarn/base/clock.h"

#define KEY SLICE("key")
#define TEST_PARTS_MAX (2 * PARTS_PER_PAGE + 4)

/* The changes that a Complete makes, in order. A refused commit is followed by the three steps of a thaw. */
enum {
    STEP_FREEZE = 1,
    STEP_COMMIT,
    STEP_SETTLE,
    STEP_LAST_OF_THAW = 5
};

static struct {
    struct upload_info info;
    struct chosen_part parts[TEST_PARTS_MAX];
    struct completion completion;
} upload;

static size_t chosen_step;

static void create(enum checksum_algorithm algorithm)
{
    struct object_attributes attributes = {0};

    assert_ok(multipart_create(lake.objects, &lake.session, KEY, &attributes, algorithm, CHECKSUM_TYPE_UNSET,
                               &lake.arena, &upload.info, &err));
    upload.completion =
        (struct completion){.key = KEY, .upload_id = slice_from(upload.info.id.text), .parts = upload.parts};
}

static int try_send(uint32_t number, struct slice bytes, enum checksum_algorithm algorithm, struct error *err)
{
    struct checksum checksum = digest_of(algorithm, bytes);
    struct object_writer *writer = NULL;
    struct upload_info info;
    struct part_info part;
    int result = part_writer_new(lake.objects, &lake.session, KEY, upload.completion.upload_id, number,
                                 bytes.size, &lake.arena, &info, &writer, err);

    if (result == 0)
        result = object_writer_write(writer, bytes, err);
    if (result == 0)
        result =
            part_writer_commit(writer, lake_etag(bytes, &lake.arena), &checksum, &lake.arena, &part, err);
    object_writer_free(writer);
    return result;
}

static void add_part(uint32_t number, struct slice bytes, enum checksum_algorithm algorithm)
{
    assert_ok(try_send(number, bytes, algorithm, &err));
    upload.parts[upload.completion.part_count++] =
        (struct chosen_part){.number = number, .etag = lake_etag(bytes, &lake.arena)};
}

static void create_with_one_part(struct slice bytes)
{
    create(CHECKSUM_NONE);
    add_part(1, bytes, CHECKSUM_NONE);
}

static int try_complete(struct object_info *out, struct error *err)
{
    return multipart_complete(lake.objects, &lake.session, &upload.completion, &lake.arena, out, err);
}

static struct object_info complete(void)
{
    struct object_info info = {0};

    assert_ok(try_complete(&info, &err));
    return info;
}

static int try_abort(struct error *err)
{
    return multipart_abort(lake.objects, &lake.session, KEY, upload.completion.upload_id, err);
}

static struct record_key name_of_upload(void)
{
    struct record_key name = {0};

    assert_ok(upload_key_parse(lake.session.bucket->id, KEY, upload.completion.upload_id, &lake.arena, &name,
                               &err));
    return name;
}

static struct part stored_part(uint32_t number)
{
    struct record_key upload_name = name_of_upload();
    struct record_key name = part_key(&upload_name, number, &lake.arena);
    struct part_record record;
    struct record row;

    assert_ok(register_read(&lake.session.caller, &name, 0, &lake.arena, &row, &err));
    assert_ok(part_record_decode(&row, &lake.arena, &record, &err));
    return record.part;
}

static bool part_is_named(const struct part *part)
{
    struct record_key name = name_of_upload();
    struct blob_owner owner;
    struct blob blob;

    assert_ok(upload_owner(&name, &lake.arena, &owner, &err));
    assert_ok(blob_decode(part->blob, &lake.arena, &blob, &err));
    owner.part = part->info.number;
    return lake_is_named(&owner, &blob);
}

static size_t count_versions(void)
{
    struct listing page = {0};

    assert_ok(list_versions(&lake.session, &(struct listing_query){.limit = 1000}, &lake.arena, &page, &err));
    return page.entries.count;
}

static void parts_become_one_object_with_a_checksum_of_all_its_bytes(void **state)
{
    struct slice bytes = lake_bytes(PART_BYTES_MIN + 10, 1);
    struct checksum expected = digest_of(CHECKSUM_CRC64NVME, bytes);
    struct slice found;

    (void)state;
    create(CHECKSUM_NONE);
    add_part(2, slice_take(bytes, PART_BYTES_MIN), CHECKSUM_CRC64NVME);
    assert_ok(try_send(5, SLICE("left out"), CHECKSUM_NONE, &err));
    add_part(9, slice_skip(bytes, PART_BYTES_MIN), CHECKSUM_CRC64NVME);

    struct object_info info = complete();
    assert_true(slice_ends_with(info.etag, SLICE("-2")));
    assert_true(checksum_equal(&info.checksum, &expected));
    assert_int_equal(info.checksum_type, CHECKSUM_FULL_OBJECT);
    lake_expect(KEY, NULL, bytes);
    assert_int_equal(
        lake_read((struct object_query){.key = KEY, .span = SPAN_PART, .part_number = 2}, &found), 0);
    assert_true(slice_equal(found, slice_skip(bytes, PART_BYTES_MIN)));

    lake_await_no_records(lake.session.bucket->id, RECORD_PART);
    lake_await_releases(1);
    assert_false(lake_release_is_named(0));
    assert_true(slice_equal(complete().etag, info.etag));
    assert_refused(try_abort(&err), S3_NO_SUCH_UPLOAD);
    assert_refused(try_send(1, SLICE("late"), CHECKSUM_NONE, &err), S3_NO_SUCH_UPLOAD);
    upload.completion.part_count = 1;
    assert_refused(try_complete(&info, &err), S3_NO_SUCH_UPLOAD);
}

static void a_refused_complete_leaves_the_upload_open(void **state)
{
    struct object_info info;

    (void)state;
    lake_put(KEY, SLICE("old"));
    create(CHECKSUM_SHA256);
    add_part(1, SLICE("new"), CHECKSUM_SHA256);
    add_part(2, SLICE("more"), CHECKSUM_SHA256);
    assert_refused(try_complete(&info, &err), S3_ENTITY_TOO_SMALL);
    upload.parts[1].number = 1;
    assert_refused(try_complete(&info, &err), S3_INVALID_PART_ORDER);
    upload.parts[1].number = 3;
    assert_refused(try_complete(&info, &err), S3_INVALID_PART);
    upload.completion.part_count = 1;
    upload.completion.checksum = digest_of(CHECKSUM_SHA256, SLICE("wrong"));
    assert_refused(try_complete(&info, &err), S3_BAD_DIGEST);

    struct checksum of_part = digest_of(CHECKSUM_SHA256, SLICE("new"));
    upload.completion.checksum = digest_of(CHECKSUM_SHA256, checksum_slice(&of_part));
    upload.completion.conditions.if_none_match = SLICE("*");
    assert_refused(try_complete(&info, &err), S3_IF_NONE_MATCH_FAILED);
    lake_expect(KEY, NULL, SLICE("old"));
    lake_delete(KEY, NULL);
    assert_int_equal(complete().checksum_type, CHECKSUM_COMPOSITE);
    lake_expect(KEY, NULL, SLICE("new"));
}

static int die_at_chosen_step(size_t number, struct error *err)
{
    return number >= chosen_step ? error_set(err, ERR_UNAVAILABLE, "the node has died") : 0;
}

static void complete_and_die_at(size_t step)
{
    struct object_info info;
    struct error failure;

    chosen_step = step;
    lake_on_change(die_at_chosen_step);
    int result = try_complete(&info, &failure);
    lake_on_change(NULL);
    assert_true(result < 0 || step == STEP_SETTLE);
}

static void a_complete_that_died_is_repeated_and_commits_once(void **state)
{
    (void)state;
    lake_set_versioning(VERSIONING_ENABLED);
    for (size_t step = STEP_FREEZE; step <= STEP_SETTLE; step++) {
        struct slice bytes = lake_bytes(10, step);

        create_with_one_part(bytes);
        struct part part = stored_part(1);
        complete_and_die_at(step);
        assert_true(part_is_named(&part));
        lake_expect(KEY, complete().version_id.text, bytes);
        assert_int_equal(count_versions(), step);
        assert_true(part_is_named(&part));
    }
}

static void a_thaw_that_died_is_finished_by_the_next_request(void **state)
{
    (void)state;
    lake_put(KEY, SLICE("old"));
    for (size_t step = STEP_FREEZE; step <= STEP_LAST_OF_THAW; step++) {
        create_with_one_part(SLICE("new"));
        upload.completion.conditions.if_none_match = SLICE("*");
        complete_and_die_at(step);
        assert_ok(try_abort(&err));
        lake_expect(KEY, NULL, SLICE("old"));
    }
    lake_await_releases(STEP_LAST_OF_THAW);
}

static void whoever_replaces_the_object_settles_its_upload_first(void **state)
{
    (void)state;
    create_with_one_part(SLICE("uploaded"));
    struct part part = stored_part(1);
    complete_and_die_at(STEP_SETTLE);
    lake_put(KEY, SLICE("newer"));
    assert_false(part_is_named(&part));
    assert_int_equal(complete().size, 8);
    lake_expect(KEY, NULL, SLICE("newer"));
}

static void a_frozen_upload_is_finished_not_aborted(void **state)
{
    (void)state;
    create_with_one_part(SLICE("uploaded"));
    complete_and_die_at(STEP_COMMIT);
    assert_refused(try_abort(&err), S3_NO_SUCH_UPLOAD);
    lake_expect(KEY, NULL, SLICE("uploaded"));
}

static void an_abandoned_complete_does_not_overwrite_a_later_write(void **state)
{
    (void)state;
    create_with_one_part(SLICE("uploaded"));
    complete_and_die_at(STEP_COMMIT);
    lake_put(KEY, SLICE("newer"));
    assert_ok(try_abort(&err));
    lake_expect(KEY, NULL, SLICE("newer"));
}

static int begin_era(struct catalog *draft, void *argument, struct error *failure)
{
    (void)argument;
    (void)failure;
    draft->map.era++;
    return 1;
}

/* As a record from a backup would be, after its object was completed and deleted. */
static void a_freeze_from_before_a_reforming_is_thawed_not_committed(void **state)
{
    struct slice found;

    (void)state;
    create_with_one_part(SLICE("uploaded"));
    complete_and_die_at(STEP_COMMIT);
    assert_ok(cluster_change(lake.cluster, begin_era, NULL, &err));
    lake_advance_ballots(KEY, 2 * MINUTE_MS);
    assert_ok(objects_tidy(lake.objects, NULL, NULL, &err));
    assert_int_equal(lake_read((struct object_query){.key = KEY}, &found), S3_NO_SUCH_KEY);
    complete();
    lake_expect(KEY, NULL, SLICE("uploaded"));
}

static int resend_at_chosen_step(size_t number, struct error *err)
{
    return number == chosen_step ? try_send(1, SLICE("sent again"), CHECKSUM_NONE, err) : 0;
}

static void a_part_resent_during_complete_does_not_change_the_object(void **state)
{
    (void)state;
    lake_set_versioning(VERSIONING_ENABLED);
    for (chosen_step = STEP_FREEZE; chosen_step <= STEP_SETTLE; chosen_step++) {
        create_with_one_part(SLICE("listed"));
        struct part part = stored_part(1);
        lake_on_change(resend_at_chosen_step);
        complete();
        lake_on_change(NULL);
        lake_await_releases(chosen_step);
        assert_false(lake_release_is_named(chosen_step - 1));
        assert_true(part_is_named(&part));
        lake_expect(KEY, NULL, SLICE("listed"));
    }
}

static int complete_and_replace_before_commit(size_t number, struct error *err)
{
    (void)err;
    if (number == STEP_COMMIT) {
        complete();
        lake_put(KEY, SLICE("newer"));
    }
    return 0;
}

static void a_slow_committer_does_not_commit_a_second_time(void **state)
{
    (void)state;
    create_with_one_part(SLICE("uploaded"));
    lake_on_change(complete_and_replace_before_commit);
    assert_int_equal(complete().size, 8);
    lake_expect(KEY, NULL, SLICE("newer"));
}

static void superseded_parts_stay_until_the_upload_ends(void **state)
{
    (void)state;
    create_with_one_part(SLICE("first"));
    struct part first = stored_part(1);
    assert_ok(try_send(1, SLICE("second"), CHECKSUM_NONE, &err));
    assert_ok(objects_tidy(lake.objects, NULL, NULL, &err));
    assert_true(part_is_named(&first));
    assert_int_equal(lake_release_count(), 0);

    assert_ok(try_abort(&err));
    lake_await_releases(2);
    assert_false(part_is_named(&first));
}

static void open_uploads_go_with_their_bucket(void **state)
{
    uint64_t bucket = lake.session.bucket->id;

    (void)state;
    create_with_one_part(SLICE("part"));
    assert_ok(bucket_delete(lake.objects, &lake.session, &err));
    lake_await_no_records(bucket, RECORD_UPLOAD);
    lake_await_no_records(bucket, RECORD_PART);
    lake_await_releases(1);
    assert_false(lake_release_is_named(0));
}

static int remove_bucket(struct catalog *draft, void *argument, struct error *err)
{
    (void)argument;
    (void)err;
    catalog_remove_bucket(draft, catalog_bucket(draft, lake.bucket));
    return 1;
}

static void the_tidy_job_tidies_after_a_deleter_that_crashed(void **state)
{
    (void)state;
    create_with_one_part(SLICE("part"));
    assert_ok(cluster_change(lake.cluster, remove_bucket, NULL, &err));
    assert_ok(objects_tidy(lake.objects, NULL, NULL, &err));
    assert_int_equal(lake_release_count(), 1);
    assert_false(lake_release_is_named(0));
}

static void the_tidy_job_finishes_a_frozen_upload_and_later_forgets_it(void **state)
{
    struct object_info info;
    struct slice found;

    (void)state;
    create_with_one_part(SLICE("uploaded"));
    struct part part = stored_part(1);
    complete_and_die_at(STEP_COMMIT);
    assert_int_equal(lake_read((struct object_query){.key = KEY}, &found), S3_NO_SUCH_KEY);
    lake_advance_ballots(KEY, 2 * MINUTE_MS);
    assert_ok(objects_tidy(lake.objects, NULL, NULL, &err));
    lake_expect(KEY, NULL, SLICE("uploaded"));

    lake_advance_ballots(KEY, 30 * MINUTE_MS);
    assert_ok(objects_tidy(lake.objects, NULL, NULL, &err));
    complete();
    lake_advance_ballots(KEY, HOUR_MS);
    assert_ok(objects_tidy(lake.objects, NULL, NULL, &err));
    assert_refused(try_complete(&info, &err), S3_NO_SUCH_UPLOAD);
    assert_true(part_is_named(&part));
}

static int push_version(struct session *session, struct object_edit *edit, const void *version,
                        struct change_report *report, struct error *err)
{
    (void)report;
    return edit_push(edit, version, session->bucket->versioning, err);
}

/* Complete would want 5 MiB in each part, so this commits the version itself. */
static void commit_tiny_parts(struct slice bytes)
{
    struct part *parts = ARENA_ARRAY(&lake.arena, struct part, TEST_PARTS_MAX);
    struct version version = {0};
    struct object_change change = {.key = KEY, .operation = push_version, .argument = &version};

    create(CHECKSUM_NONE);
    for (uint32_t i = 0; i < TEST_PARTS_MAX; i++) {
        add_part(i + 1, slice_take(slice_skip(bytes, 2 * i), 2), CHECKSUM_NONE);
        parts[i] = stored_part(i + 1);
    }
    struct slice name = name_of_upload().name;
    version.upload = slice_skip(name, name.size - UPLOAD_ID_BYTES);
    body_set_parts(&version, parts, TEST_PARTS_MAX, &lake.arena);
    assert_ok(object_change(lake.objects, &lake.session, &change, &lake.arena, &err));
}

static void spans_cross_the_pages_of_a_long_list_of_parts(void **state)
{
    struct slice bytes = lake_bytes(2 * TEST_PARTS_MAX, 1);
    struct object_query whole = {.key = KEY, .with_bytes = true, .with_parts = true};
    SCOPED(object_view) view = {0};
    SCOPED(buffer) streamed = {0};
    struct slice found;

    (void)state;
    commit_tiny_parts(bytes);
    for (uint32_t part = PARTS_PER_PAGE - 1; part <= PARTS_PER_PAGE + 1; part++) {
        struct object_query range = {
            .key = KEY, .span = SPAN_RANGE, .first = 2 * part - 1, .last = 2 * part + 1};

        assert_int_equal(lake_read(range, &found), 0);
        assert_true(slice_equal(found, slice_take(slice_skip(bytes, range.first), 3)));
        assert_int_equal(
            lake_read((struct object_query){.key = KEY, .span = SPAN_PART, .part_number = part}, &found), 0);
        assert_true(slice_equal(found, slice_take(slice_skip(bytes, 2 * (part - 1)), 2)));
    }

    /* An open view outlives its record's pages. */
    assert_ok(object_open(lake.objects, &lake.session, &whole, &view, &err));
    lake_delete(KEY, NULL);
    assert_int_equal(lake_release_count(), TEST_PARTS_MAX);
    assert_int_equal(view.parts[TEST_PARTS_MAX - 1].number, TEST_PARTS_MAX);
    do {
        assert_ok(object_view_next(&view, &found, &err));
        buffer_add(&streamed, found);
    } while (found.size > 0);
    assert_true(slice_equal(buffer_slice(&streamed), bytes));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAKE_TEST(parts_become_one_object_with_a_checksum_of_all_its_bytes),
        LAKE_TEST(a_refused_complete_leaves_the_upload_open),
        LAKE_TEST(a_complete_that_died_is_repeated_and_commits_once),
        LAKE_TEST(a_thaw_that_died_is_finished_by_the_next_request),
        LAKE_TEST(whoever_replaces_the_object_settles_its_upload_first),
        LAKE_TEST(a_frozen_upload_is_finished_not_aborted),
        LAKE_TEST(an_abandoned_complete_does_not_overwrite_a_later_write),
        LAKE_TEST(a_freeze_from_before_a_reforming_is_thawed_not_committed),
        LAKE_TEST(a_part_resent_during_complete_does_not_change_the_object),
        LAKE_TEST(a_slow_committer_does_not_commit_a_second_time),
        LAKE_TEST(superseded_parts_stay_until_the_upload_ends),
        LAKE_TEST(open_uploads_go_with_their_bucket),
        LAKE_TEST(the_tidy_job_tidies_after_a_deleter_that_crashed),
        LAKE_TEST(the_tidy_job_finishes_a_frozen_upload_and_later_forgets_it),
        LAKE_TEST(spans_cross_the_pages_of_a_long_list_of_parts),
    };

    return cmocka_run_group_tests(tests, lake_open, lake_close);
}
