/* Copies that share bytes, with a death or a rival at each of their steps. */
#include "tests/unit/object/lake.h"

#include <string.h>

#include "server/consolidate/sources.h"
#include "server/object/copy_limits.h"
#include "server/object/extent_record.h"
#include "server/object/history.h"
#include "server/object/upload.h"
#include "tarn/base/clock.h"
#include "tarn/blob_refs.h"
#include "tarn/copy.h"
#include "tarn/members.h"

#define SOURCE SLICE("source")
#define COPY SLICE("copy")
#define SIZE (MIB + 1)

/* A copy's changes, in order. */
enum step {
    FREEZE = 1,
    CREATE,
    REPLACE,
    ENTER,
    COMMIT,
};

static struct slice bytes;
static struct blob blob; /* the source's, as it was written */
static size_t chosen_step;
static void (*rival)(void);

static struct record_key key_of(struct slice key)
{
    return (struct record_key){lake.session.bucket->id, RECORD_OBJECT, key};
}

static struct object_record record_of(struct slice key)
{
    struct record_key name = key_of(key);
    struct object_record record = {0};
    struct record row = {0};

    assert_ok(register_read(&lake.session.caller, &name, 0, &lake.arena, &row, &err));
    assert_ok(object_record_decode(&row, &lake.arena, &record, &err));
    return record;
}

static struct record extent_row(void)
{
    struct record_key key = extent_key(blob.layout.id);
    struct record row = {0};

    assert_ok(register_read(&lake.session.caller, &key, 0, &lake.arena, &row, &err));
    return row;
}

static bool extent_is_there(void)
{
    struct record row = extent_row();
    struct extent extent = {0};

    assert_ok(extent_decode(&row, &lake.arena, &extent, &err));
    return extent_is_open(&extent);
}

static void put_source(size_t size)
{
    lake_on_change(NULL);
    bytes = lake_bytes(size, 1);
    lake_put(SOURCE, bytes);
    assert_ok(blob_decode(record_of(SOURCE).current.blob, &lake.arena, &blob, &err));
}

static int try_copy(struct slice from, struct slice to, struct error *err)
{
    struct object_query query = {.key = from, .with_bytes = true};
    SCOPED(object_view) view = {0};
    struct object_writer *writer = NULL;
    struct object_info info;
    int result = object_open(lake.objects, &lake.session, &query, &view, err);

    if (result == 0)
        result = object_copy_new(lake.objects, &lake.session, to, &view, NULL, &writer, err);
    if (result == 0)
        result = object_copy(writer, &view, &(struct copy_options){0}, &lake.arena, &info, err);
    object_writer_free(writer);
    return result;
}

static int die(size_t number, struct error *err)
{
    return number >= chosen_step ? error_set(err, ERR_CANCELLED, "the copier has died") : 0;
}

static void copy_until(enum step step)
{
    struct error failure;

    chosen_step = step;
    lake_on_change(die);
    assert_int_equal(try_copy(SOURCE, COPY, &failure), ERR_CANCELLED);
    lake_on_change(NULL);
}

static int let_rival_in(size_t number, struct error *err)
{
    (void)err;
    if (number == chosen_step)
        rival();
    return 0;
}

static void before(enum step step, void (*action)(void))
{
    chosen_step = step;
    rival = action;
    lake_on_change(let_rival_in);
}

static bool source_blob_is_named(void)
{
    struct blob_owner owner = {.bucket = lake.session.bucket->id, .key = SOURCE};
    struct shard_query query = {.location = blob.shards[0]};

    memcpy(query.blob_id, blob.layout.id, sizeof query.blob_id);
    assert_ok(blob_refs_check(&lake.session, &owner, 0, &query, 1, &err));
    return query.named;
}

static void delete_source(void)
{
    lake_delete(SOURCE, NULL);
}

static void pass_a_day(void)
{
    lake_advance_ballots(SOURCE, DAY_MS);
}

static void the_next_copy_finishes_what_a_dead_one_began(void **state)
{
    (void)state;
    for (enum step step = FREEZE; step <= COMMIT; step++) {
        put_source(SIZE);
        copy_until(step);
        assert_int_equal(record_of(SOURCE).current.frozen_until_us != 0, step == CREATE || step == REPLACE);
        lake_expect(SOURCE, NULL, bytes);
        pass_a_day();
        assert_ok(try_copy(SOURCE, COPY, &err));
        assert_int_equal(record_of(SOURCE).current.body, BODY_RANGES);
        assert_int_equal(record_of(SOURCE).current.frozen_until_us, 0);
        assert_int_equal(record_of(COPY).current.body, BODY_RANGES);
        lake_expect(SOURCE, NULL, bytes);
        lake_expect(COPY, NULL, bytes);
    }
}

static void a_frozen_body_moves_before_it_is_deleted(void **state)
{
    (void)state;
    put_source(SIZE);
    copy_until(CREATE);
    assert_false(extent_is_there());
    delete_source();
    assert_true(extent_is_there());
    assert_int_equal(lake_release_count(), 0);
}

static void copy_source(void)
{
    assert_ok(try_copy(SOURCE, COPY, &err));
}

/* X4: had the proof asked the extent first, it would find the blob in neither record. */
static void a_proof_finds_a_blob_that_moves_meanwhile(void **state)
{
    (void)state;
    put_source(SIZE);
    before(1, copy_source);
    assert_true(source_blob_is_named());
    assert_int_equal(record_of(SOURCE).current.body, BODY_RANGES);
}

static void consolidation_finishes_what_a_dead_copy_began(void **state)
{
    struct job_context context = {
        .cluster = lake.cluster, .gc_queue = lake.objects->gc_queue, .objects = lake.objects};
    struct record_key key = key_of(SOURCE);
    SCOPED(sources) sources = {0};

    (void)state;
    put_source(SIZE);
    copy_until(CREATE);
    assert_ok(sources_add_key(&sources, &context, &lake.session, &key, NULL, &err));
    assert_int_equal(record_of(SOURCE).current.body, BODY_RANGES);
}

static void a_copy_survives_the_deletion_of_its_source_at_each_step(void **state)
{
    (void)state;
    for (enum step step = FREEZE; step <= COMMIT; step++) {
        put_source(SIZE);
        before(step, delete_source);
        assert_ok(try_copy(SOURCE, COPY, &err));
        assert_int_equal(record_of(COPY).current.body, step == FREEZE ? BODY_BLOB : BODY_RANGES);
        assert_int_equal(source_blob_is_named(), step != FREEZE);
        lake_expect(COPY, NULL, bytes);
    }
}

static void a_copy_that_stalls_past_its_expiries_renews_them(void **state)
{
    (void)state;
    for (enum step step = FREEZE; step <= COMMIT; step++) {
        put_source(SIZE);
        before(step, pass_a_day);
        assert_ok(try_copy(SOURCE, COPY, &err));
        assert_int_equal(record_of(COPY).current.body, BODY_RANGES);
        lake_expect(COPY, NULL, bytes);
    }
}

static uint64_t renewed_us;

static void renew_and_die(void)
{
    struct record_key key = key_of(SOURCE);
    struct error failure;

    pass_a_day();
    chosen_step = CREATE;
    lake_on_change(die);
    assert_int_equal(freeze_finish(lake.objects, &lake.session, &key, &failure), ERR_CANCELLED);
    chosen_step = 0;
    renewed_us = record_of(SOURCE).current.frozen_until_us;
}

static void an_extent_learns_of_every_renewal_before_its_freeze_ends(void **state)
{
    struct extent extent = {0};

    (void)state;
    put_source(SIZE);
    before(REPLACE, renew_and_die);
    assert_ok(try_copy(SOURCE, COPY, &err));
    assert_ok(extent_read(&lake.session, blob.layout.id, &lake.arena, &extent, NULL, NULL, &err));
    assert_int_equal(extent.expiry_us, renewed_us);
}

static void every_version_that_shares_the_body_moves(void **state)
{
    struct object_info first, second;

    (void)state;
    lake_set_versioning(VERSIONING_ENABLED);
    put_source(SIZE);
    assert_ok(object_copy_onto_self(lake.objects, &lake.session, &(struct self_copy){.key = SOURCE},
                                    &lake.arena, &first, &second, &err));
    assert_ok(try_copy(SOURCE, COPY, &err));
    lake_delete(SOURCE, second.version_id.text);
    assert_int_equal(record_of(SOURCE).current.body, BODY_RANGES);
    lake_expect(SOURCE, first.version_id.text, bytes);
}

static void a_body_with_very_many_versions_stays_with_its_key(void **state)
{
    struct object_info info;

    (void)state;
    lake_set_versioning(VERSIONING_ENABLED);
    put_source(SIZE);
    for (int i = 0; i < 128; i++)
        assert_ok(object_copy_onto_self(lake.objects, &lake.session, &(struct self_copy){.key = SOURCE},
                                        &lake.arena, NULL, &info, &err));
    assert_ok(try_copy(SOURCE, COPY, &err));
    assert_int_equal(record_of(COPY).current.body, BODY_BLOB);
    lake_expect(COPY, NULL, bytes);

    lake_delete(SOURCE, info.version_id.text);
    assert_ok(try_copy(SOURCE, COPY, &err));
    assert_int_equal(record_of(COPY).current.body, BODY_RANGES);
}

static int drain_first_drive(struct catalog *draft, void *argument, struct error *err)
{
    (void)argument;
    (void)err;
    draft->drives.items[0].state = MEMBER_DRAINING;
    return 1;
}

static void close_first_drive(void)
{
    assert_ok(cluster_change(lake.cluster, drain_first_drive, NULL, &err));
    assert_ok(cluster_close(lake.cluster, lake.session.catalog->drives.items[0].id, &err));
}

static void a_body_thaws_if_one_of_its_drives_closes(void **state)
{
    (void)state;
    put_source(SIZE);
    copy_until(CREATE);
    close_first_drive();

    struct record_key key = key_of(SOURCE);
    assert_ok(freeze_finish(lake.objects, &lake.session, &key, &err));
    assert_int_equal(record_of(SOURCE).current.body, BODY_BLOB);
    assert_int_equal(record_of(SOURCE).current.frozen_until_us, 0);
    assert_false(extent_is_there());
    assert_true(source_blob_is_named());
}

static void nothing_is_shared_while_records_may_be_restored(void **state)
{
    struct error failure;

    (void)state;
    put_source(SIZE);
    before(COMMIT, lake_suspend_reclaim);
    assert_int_equal(try_copy(SOURCE, COPY, &failure), ERR_UNAVAILABLE);
    assert_false(record_of(COPY).exists);
    assert_ok(try_copy(SOURCE, COPY, &err));
    assert_int_equal(record_of(COPY).current.body, BODY_BLOB);
    lake_expect(COPY, NULL, bytes);
}

/* ---- Parts ---- */

static struct upload_info upload;

static void begin_upload(struct slice key)
{
    assert_ok(multipart_create(lake.objects, &lake.session, key, &(struct object_attributes){0},
                               CHECKSUM_NONE, CHECKSUM_TYPE_UNSET, &lake.arena, &upload, &err));
}

static struct chosen_part copy_part(struct slice from, struct slice to, uint32_t number, uint64_t first,
                                    uint64_t size)
{
    struct object_query query = {
        .key = from, .with_bytes = true, .span = SPAN_RANGE, .first = first, .last = first + size - 1};
    SCOPED(object_view) view = {0};
    struct object_writer *writer = NULL;
    struct upload_info seen;
    struct part_info part = {0};

    assert_ok(object_open(lake.objects, &lake.session, &query, &view, &err));
    assert_ok(part_copy_new(lake.objects, &lake.session, to, slice_from(upload.id.text), number, &view,
                            &lake.arena, &seen, &writer, &err));
    assert_ok(part_copy(writer, &view, CHECKSUM_NONE, &lake.arena, &part, &err));
    object_writer_free(writer);
    return (struct chosen_part){.number = number, .etag = part.etag};
}

static void complete(struct slice key, const struct chosen_part *parts, size_t count)
{
    struct completion completion = {key, slice_from(upload.id.text), parts, count, .has_size = false};
    struct object_info info;

    assert_ok(multipart_complete(lake.objects, &lake.session, &completion, &lake.arena, &info, &err));
}

static void an_upload_enters_an_extent_once_and_needs_no_renewal(void **state)
{
    (void)state;
    put_source(PART_BYTES_MIN + 3 * MIB);
    begin_upload(COPY);

    struct chosen_part parts[2] = {copy_part(SOURCE, COPY, 1, 0, PART_BYTES_MIN)};
    uint64_t changed_us = extent_row().changed_us;
    pass_a_day();
    copy_part(SOURCE, COPY, 2, PART_BYTES_MIN, MIB);
    parts[1] = copy_part(SOURCE, COPY, 2, PART_BYTES_MIN, 3 * MIB);
    pass_a_day();
    complete(COPY, parts, 2);
    assert_int_equal(extent_row().changed_us, changed_us);
    lake_expect(COPY, NULL, bytes);
}

static struct chosen_part send_part(uint32_t number, struct slice content)
{
    struct object_writer *writer = NULL;
    struct upload_info seen;
    struct part_info part = {0};

    assert_ok(part_writer_new(lake.objects, &lake.session, SOURCE, slice_from(upload.id.text), number,
                              content.size, &lake.arena, &seen, &writer, &err));
    assert_ok(object_writer_write(writer, content, &err));
    assert_ok(part_writer_commit(writer, lake_etag(content, &lake.arena), NULL, &lake.arena, &part, &err));
    object_writer_free(writer);
    return (struct chosen_part){.number = number, .etag = part.etag};
}

static int reopen(struct upload *record, const struct round *round, const void *argument, struct error *err)
{
    (void)round;
    (void)argument;
    (void)err;
    *record = (struct upload){.state = UPLOAD_OPEN};
    return ROUND_WRITE;
}

static void a_restored_upload_with_other_parts_is_not_taken_for_its_extent(void **state)
{
    struct record_key key = {0};

    (void)state;
    begin_upload(SOURCE);
    assert_ok(upload_key_parse(lake.session.bucket->id, SOURCE, slice_from(upload.id.text), &lake.arena, &key,
                               &err));
    for (uint64_t variant = 1; variant <= 2; variant++) {
        bytes = lake_bytes(SIZE, variant);
        complete(SOURCE, (struct chosen_part[]){send_part(1, bytes)}, 1);
        assert_ok(try_copy(SOURCE, COPY, &err));
        lake_expect(SOURCE, NULL, bytes);
        lake_expect(COPY, NULL, bytes);
        assert_int_equal(record_of(COPY).current.body, variant == 1 ? BODY_RANGES : BODY_BLOB);
        delete_source();
        lake_await_no_records(key.bucket, RECORD_PART);
        assert_ok(upload_change(&lake.session, &key, reopen, NULL, &lake.arena, NULL, &err));
    }
}

/* Each generation drops a little of the first part's start, and gives its end one more short range. */
static void copies_of_copies_are_not_cut_ever_finer(void **state)
{
    const uint64_t half = PART_BYTES_MIN;
    size_t most = 0;

    (void)state;
    put_source(2 * half);
    for (uint64_t generation = 0; generation < 8; generation++) {
        uint64_t first = (generation + 1) * 1000;
        uint8_t *next = ARENA_ARRAY(&lake.arena, uint8_t, 2 * half);

        begin_upload(SOURCE);
        struct chosen_part parts[] = {copy_part(SOURCE, SOURCE, 1, first, half),
                                      copy_part(SOURCE, SOURCE, 2, 0, half)};
        complete(SOURCE, parts, 2);
        memcpy(next, bytes.data + first, half);
        memcpy(next + half, bytes.data, half);
        bytes = slice_of(next, 2 * half);

        struct record_key key = key_of(SOURCE);
        struct page_source pages = page_source_of_read(&lake.session, &key, &(struct record){0});
        struct part *stored = NULL;
        assert_ok(body_read_parts(&pages, record_of(SOURCE).current.pages.items, &lake.arena, &stored, &err));
        most = MAX(most, stored[0].ranges.count);
    }
    assert_int_equal(most, half / copy_limits.share_bytes_min);
    lake_expect(SOURCE, NULL, bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAKE_TEST(the_next_copy_finishes_what_a_dead_one_began),
        LAKE_TEST(a_frozen_body_moves_before_it_is_deleted),
        LAKE_TEST(a_proof_finds_a_blob_that_moves_meanwhile),
        LAKE_TEST(consolidation_finishes_what_a_dead_copy_began),
        LAKE_TEST(a_copy_survives_the_deletion_of_its_source_at_each_step),
        LAKE_TEST(a_copy_that_stalls_past_its_expiries_renews_them),
        LAKE_TEST(an_extent_learns_of_every_renewal_before_its_freeze_ends),
        LAKE_TEST(every_version_that_shares_the_body_moves),
        LAKE_TEST(a_body_with_very_many_versions_stays_with_its_key),
        LAKE_TEST(an_upload_enters_an_extent_once_and_needs_no_renewal),
        LAKE_TEST(a_restored_upload_with_other_parts_is_not_taken_for_its_extent),
        LAKE_TEST(copies_of_copies_are_not_cut_ever_finer),
    };
    const struct CMUnitTest alone[] = {
        LAKE_TEST_ALONE(a_body_thaws_if_one_of_its_drives_closes),
        LAKE_TEST_ALONE(nothing_is_shared_while_records_may_be_restored),
    };

    return cmocka_run_group_tests(tests, lake_open, lake_close) + cmocka_run_group_tests(alone, NULL, NULL);
}
