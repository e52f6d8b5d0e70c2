/* Listings do not step over what was deleted, and are right all the same. */
#include "tarn/base/clock.h"
#include "tests/unit/metadata/rig.h"

#define DELETED_KEYS 6400

/* The first name, or NULL. */
static const char *scan_first(bool live_only)
{
    struct register_caller caller = rig_caller(0);
    struct register_scan *scan = register_scan_new(
        &caller, &(struct scan_range){.bucket = RIG_BUCKET, .kind = RECORD_OBJECT, .live_only = live_only});
    struct record record;
    struct slice name;
    int found;

    assert_ok(found = register_scan_next(scan, &name, &record, &rig.err));
    const char *first = found ? arena_string(&rig.arena, name) : NULL;
    register_scan_free(scan);
    return first;
}

static const char *list_first(void)
{
    return scan_first(false);
}

static void pause_until(int64_t deadline_ms)
{
    assert_true(clock_monotonic_ms() < deadline_ms);
    clock_sleep_us(20000);
}

static void await_unshelved(size_t store, size_t rows)
{
    for (int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS; rig_count_keys(store, KV_ROWS) != rows;)
        pause_until(deadline_ms);
}

/* Each of two engines may keep those that are too few for a flush. */
static void await_few_deletions(void)
{
    for (int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS;; pause_until(deadline_ms)) {
        rig.deletions_scanned = 0;
        assert_string_equal(list_first(), "kept");
        if (rig.deletions_scanned < 3 * FLUSH_AFTER_DELETIONS)
            return;
    }
}

/* With a replica away, no tombstone can be dropped. */
static void test_a_listing_steps_over_few_rows_after_a_mass_delete(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    rig.faults[2].down = true;
    rig_put(0, "kept", "value");
    rig_put_and_delete(DELETED_KEYS);
    await_unshelved(0, 1);
    await_unshelved(1, 1);
    assert_int_equal(rig_count_keys(0, KV_SHELF), DELETED_KEYS);

    rig.rows_sent = 0;
    assert_string_equal(list_first(), "kept");
    assert_int_equal(rig.rows_sent, 2);
    await_few_deletions();
}

/* No file overlaps another, so the engine would rather move them than rewrite them. */
static void test_the_engine_sheds_the_deletions_of_short_lived_keys_in_ascending_order(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    for (size_t file = 0; file < 4; file++) {
        struct kv_batch *batch = kv_batch_new(rig.stores[0]->kv);

        for (size_t i = 0; i < FLUSH_AFTER_DELETIONS; i++) {
            SCOPED(buffer) key = {0};

            row_key_add(&key, (struct record_key[]){rig_key(arena_printf(&rig.arena, "%zu/%zu", file, i))});
            kv_batch_delete(batch, KV_ROWS, buffer_slice(&key));
        }
        assert_ok(kv_batch_commit(batch, false, &rig.err));
        assert_ok(kv_flush(rig.stores[0]->kv, KV_ROWS, &rig.err));
    }
    rig_put(0, "kept", "value");
    await_few_deletions();
}

/* Stores 0 and 1 are a quorum, and neither holds the record. Yet it may outlive the delete. */
static void test_a_tombstone_that_is_not_chosen_is_settled_before_a_listing_leaves_its_key_out(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    rig.faults[1].deaf = true;
    rig_put(0, "key", "value");
    rig.faults[2].deaf = true;
    assert_int_equal(rig_try_put(0, SLICE("key"), NULL, &rig.err), ERR_UNKNOWN_OUTCOME);

    rig.faults[2].down = true;
    rig.faults[1].deaf = false;
    bool listed = list_first() != NULL;
    rig.faults[0].down = true;
    rig.faults[2].down = rig.faults[2].deaf = false;
    assert_int_equal(rig_get(0, "key") != NULL, listed);
}

static void test_a_shelved_tombstone_still_outvotes_an_old_row_and_gives_way_to_a_new_one(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    rig_put(0, "key", "old");
    rig_level();
    rig.faults[2].down = true;
    rig_put(0, "key", NULL);
    rig_await_shelved(1, "key");
    rig.faults[0].down = true;
    rig.faults[2].down = false;
    assert_null(list_first());
    rig_put(0, "key", "new");
    assert_string_equal(list_first(), "key");
    assert_int_equal(rig_count_keys(1, KV_SHELF), 0);
}

static void test_a_listing_has_the_tombstones_shelved_whose_notice_was_lost(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    rig.faults[2].down = true;
    rig.faults[1].deaf_to_notices = true;
    rig_put(0, "key", "value");
    rig_put(0, "key", NULL);
    await_unshelved(0, 0);
    rig_restart_nodes();
    rig.faults[1].deaf_to_notices = false;
    assert_int_equal(rig_count_keys(1, KV_ROWS), 1);
    assert_null(list_first());
    await_unshelved(1, 0);
}

static void start_at_this_level(size_t stores)
{
    rig_start(1, stores, (uint32_t)stores);
    for (size_t i = 0; i < stores; i++)
        assert_ok(store_raise_level(rig.stores[i], &rig.err));
}

static void test_only_a_listing_of_live_objects_leaves_delete_markers_out(void **state)
{
    (void)state;
    start_at_this_level(3);
    rig.faults[2].down = true;
    rig_put(0, "kept", "value");
    for (size_t i = 0; i < 100; i++)
        rig_put(0, arena_printf(&rig.arena, "a%03zu", i), RIG_MARKER);
    await_unshelved(0, 1);
    await_unshelved(1, 1);
    rig.rows_sent = 0;
    assert_string_equal(scan_first(true), "kept");
    assert_int_equal(rig.rows_sent, 2);
    assert_string_equal(scan_first(false), "a000");
    assert_string_equal(rig_get(0, "a000"), RIG_MARKER);

    rig_put(0, "a000", NULL);
    rig_put(0, "a050", "back");
    assert_string_equal(scan_first(false), "a001");
    assert_string_equal(scan_first(true), "a050");
    assert_int_equal(rig_count_keys(0, KV_UNLISTED), 98);
}

/* As in a store of level 1. */
static void test_a_listing_has_the_delete_markers_shelved_that_it_meets(void **state)
{
    (void)state;
    start_at_this_level(1);
    struct row marker = {.ballot = registers_new_ballot(rig.nodes[0].registers, 0), .record.exists = true};
    row_encode(&marker, &rig.arena);
    rig_plant_row("key", marker.encoded);
    assert_string_equal(scan_first(true), "key");
    await_unshelved(0, 0);
    assert_null(scan_first(true));
    assert_string_equal(scan_first(false), "key");
}

static void test_a_delete_marker_that_is_not_chosen_stays_in_sight(void **state)
{
    (void)state;
    start_at_this_level(3);
    rig.faults[1].deaf = true;
    rig_put(0, "key", "value");
    rig.faults[2].deaf = true;
    assert_int_equal(rig_try_put(0, SLICE("key"), RIG_MARKER, &rig.err), ERR_UNKNOWN_OUTCOME);
    assert_int_equal(rig_count_keys(0, KV_ROWS), 1);
}

static void call_store(enum record_method method, struct message *request)
{
    struct store_call call = {.address = rig_address(0),
                              .method = method,
                              .revision = rig.map->revision,
                              .deadline_ms = clock_monotonic_ms() + MINUTE_MS};
    struct message reply;

    assert_ok(registers_call(rig.nodes[0].registers, &call, request, &rig.arena, &reply, &rig.err));
}

static void test_a_notice_may_overtake_its_accept(void **state)
{
    SCOPED(buffer) key = {0};
    struct message notice = {0};

    (void)state;
    rig_start(1, 1, 1);
    struct row tombstone = {.ballot = registers_new_ballot(rig.nodes[0].registers, 0)};
    row_encode(&tombstone, &rig.arena);
    row_key_add(&key, (struct record_key[]){rig_key("key")});
    message_add(&notice, &rig.arena, (struct item){.key = buffer_slice(&key), .ballot = tombstone.ballot});
    call_store(METHOD_SHELVE, &notice);
    call_store(METHOD_ACCEPT, &(struct message){.key = buffer_slice(&key), .row = tombstone.encoded});
    assert_true(rig_row(0, "key").shelved);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_listing_steps_over_few_rows_after_a_mass_delete),
        RIG_TEST(test_the_engine_sheds_the_deletions_of_short_lived_keys_in_ascending_order),
        RIG_TEST(test_a_tombstone_that_is_not_chosen_is_settled_before_a_listing_leaves_its_key_out),
        RIG_TEST(test_a_shelved_tombstone_still_outvotes_an_old_row_and_gives_way_to_a_new_one),
        RIG_TEST(test_a_listing_has_the_tombstones_shelved_whose_notice_was_lost),
        RIG_TEST(test_only_a_listing_of_live_objects_leaves_delete_markers_out),
        RIG_TEST(test_a_listing_has_the_delete_markers_shelved_that_it_meets),
        RIG_TEST(test_a_delete_marker_that_is_not_chosen_stays_in_sight),
        RIG_TEST(test_a_notice_may_overtake_its_accept),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
