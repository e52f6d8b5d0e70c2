/* A drive is closed or removed just before a commit that names it, as happens to a node that was frozen. */
#include "tests/unit/object/lake.h"

#include "tarn/blob_refs.h"
#include "tarn/members.h"
#include "tarn/multipart.h"

#define KEY SLICE("key")
/* It has a shard on each drive. */
#define STRIPED_SIZE (300 * KIB)

static uint32_t leaving;
static struct upload_info upload;
static struct record_key part_record;

/* cluster_drain would refuse, as the profile needs every drive. */
static int force_drain(struct catalog *draft, void *argument, struct error *err)
{
    (void)argument;
    (void)err;
    leaving = draft->drives.items[0].id;
    draft->drives.items[0].state = MEMBER_DRAINING;
    return 1;
}

static int close_drive(size_t number, struct error *err)
{
    if (number > 1)
        return 0;
    if (cluster_change(lake.cluster, force_drain, NULL, err) < 0)
        return err->code;
    assert_int_equal(cluster_remove(lake.cluster, leaving, err), ERR_CONFLICT);
    return cluster_close(lake.cluster, leaving, err);
}

static int remove_drive(size_t number, struct error *err)
{
    return close_drive(number, err) < 0 ? err->code : cluster_remove(lake.cluster, leaving, err);
}

static int take_blob(void *context, const struct blob_owner *owner, const struct blob *blob,
                     struct error *err)
{
    struct blob_swap *swap = context;
    SCOPED(buffer) encoded = {0};

    swap->owner = *owner;
    swap->owner.key = KEY;
    swap->owner.upload = arena_copy(&lake.arena, owner->upload);
    blob_encode(blob, &encoded);

    struct slice copy = arena_copy(&lake.arena, buffer_slice(&encoded));
    assert_int_equal(blob_decode(copy, &lake.arena, &swap->before, err), 0);
    return blob_decode(copy, &lake.arena, &swap->after, err);
}

/* Of the record's one blob, for itself. */
static struct blob_swap swap_of(const struct record_key *key)
{
    struct blob_swap swap = {.expiry_us = UINT64_MAX};
    SCOPED(session) session = {0};

    session_init(&session, lake.cluster);
    assert_ok(blob_refs_visit(&session, key, NULL, take_blob, &swap, &err));
    assert_non_null(swap.after.shards);
    return swap;
}

static struct shard_location *shard_on(const struct blob *blob, uint32_t drive)
{
    for (uint32_t i = 0; i < blob_width(blob); i++)
        if (blob->shards[i].drive == drive)
            return &blob->shards[i];
    return NULL;
}

static uint32_t drive_id(size_t index)
{
    return lake.session.catalog->drives.items[index].id;
}

static struct record_key object_record(void)
{
    return (struct record_key){lake.session.bucket->id, RECORD_OBJECT, KEY};
}

static void check_put_is_refused(int (*hook)(size_t, struct error *))
{
    struct object_info info;
    struct error failure;

    lake_put(KEY, SLICE("earlier"));
    lake_on_change(hook);
    assert_int_equal(
        lake_try_put(&lake.session, KEY, lake_bytes(STRIPED_SIZE, 1), NULL, &lake.arena, &info, &failure),
        ERR_STALE);
    lake_expect(KEY, NULL, SLICE("earlier"));
}

static void a_put_cannot_name_a_removed_drive(void **state)
{
    (void)state;
    check_put_is_refused(remove_drive);
}

static void a_put_cannot_name_a_closed_drive_until_its_drain_is_cancelled(void **state)
{
    (void)state;
    check_put_is_refused(close_drive);
    assert_false(catalog_has_open_drive(lake.session.catalog, leaving));
    assert_ok(cluster_drain(lake.cluster, leaving, false, &err));
    assert_ok(session_confirm(&lake.session, &err));
    assert_true(catalog_has_open_drive(lake.session.catalog, leaving));
}

static int send_part(struct slice bytes, int (*hook)(size_t, struct error *), struct error *failure)
{
    struct object_writer *writer = NULL;
    struct upload_info info;
    struct part_info part;

    assert_ok(multipart_create(lake.objects, &lake.session, KEY, &(struct object_attributes){0},
                               CHECKSUM_NONE, CHECKSUM_TYPE_UNSET, &lake.arena, &upload, &err));
    assert_ok(part_writer_new(lake.objects, &lake.session, KEY, slice_from(upload.id.text), 1, bytes.size,
                              &lake.arena, &info, &writer, &err));
    assert_ok(object_writer_write(writer, bytes, &err));
    lake_on_change(hook);

    int result = part_writer_commit(writer, lake_etag(bytes, &lake.arena), NULL, &lake.arena, &part, failure);
    object_writer_free(writer);
    return result;
}

static void a_part_cannot_name_a_closed_drive(void **state)
{
    struct error failure;

    (void)state;
    assert_int_equal(send_part(lake_bytes(STRIPED_SIZE, 1), close_drive, &failure), ERR_STALE);
}

static void a_swap_may_keep_a_shard_on_a_closed_drive_but_not_add_one(void **state)
{
    struct record_key key = object_record();
    struct error failure;

    (void)state;
    lake_put(KEY, lake_bytes(STRIPED_SIZE, 1));
    struct blob_swap adding = swap_of(&key), keeping = swap_of(&key);
    shard_on(&adding.after, drive_id(0))->segment++;
    shard_on(&keeping.after, drive_id(1))->segment++;

    lake_on_change(close_drive);
    assert_int_equal(blob_refs_swap(&lake.session, &key, &adding, 1, &failure), ERR_STALE);
    assert_ok(blob_refs_swap(&lake.session, &key, &keeping, 1, &err));
    assert_true(keeping.applied);
}

static void find_part_record(void)
{
    struct scan_range range = {.bucket = lake.session.bucket->id, .kind = RECORD_PART, .expected = 1};
    struct register_scan *scan = register_scan_new(&lake.session.caller, &range);
    struct error failure;
    struct slice name;
    struct record row;

    assert_int_equal(register_scan_next(scan, &name, &row, &failure), 1);
    part_record = (struct record_key){range.bucket, RECORD_PART, arena_copy(&lake.arena, name)};
    register_scan_free(scan);
}

static int vacate_and_remove_drive(size_t number, struct error *err)
{
    if (number > 1)
        return 0;

    struct blob_swap swap = swap_of(&part_record);
    *shard_on(&swap.after, drive_id(0)) = (struct shard_location){0};
    assert_int_equal(blob_refs_swap(&lake.session, &part_record, &swap, 1, err), 0);
    return remove_drive(number, err);
}

static void a_complete_that_read_its_parts_before_they_moved_reads_them_again(void **state)
{
    struct slice bytes = lake_bytes(STRIPED_SIZE, 1);
    struct chosen_part part = {.number = 1, .etag = lake_etag(bytes, &lake.arena)};
    struct record_key key = object_record();
    struct object_info info;

    (void)state;
    assert_ok(send_part(bytes, NULL, &err));
    find_part_record();

    struct completion completion = {
        .key = KEY, .upload_id = slice_from(upload.id.text), .parts = &part, .part_count = 1};
    lake_on_change(vacate_and_remove_drive);
    assert_ok(multipart_complete(lake.objects, &lake.session, &completion, &lake.arena, &info, &err));

    struct blob_swap found = swap_of(&key);
    assert_null(shard_on(&found.before, leaving));
    lake_expect(KEY, NULL, bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LAKE_TEST_ALONE(a_put_cannot_name_a_removed_drive),
        LAKE_TEST_ALONE(a_put_cannot_name_a_closed_drive_until_its_drain_is_cancelled),
        LAKE_TEST_ALONE(a_part_cannot_name_a_closed_drive),
        LAKE_TEST_ALONE(a_swap_may_keep_a_shard_on_a_closed_drive_but_not_add_one),
        LAKE_TEST_ALONE(a_complete_that_read_its_parts_before_they_moved_reads_them_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
