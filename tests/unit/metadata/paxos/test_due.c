/* Due marks last until their work is done, and a scan of one costs what is marked. */
#include "tarn/base/clock.h"
#include "tests/unit/metadata/rig.h"

#define OTHER_MARK 128

static int write_given(struct round *round, void *argument, struct error *err)
{
    (void)err;
    round->next = *(const struct record *)argument;
    return ROUND_WRITE;
}

static void write_record(struct record_key key, struct record record)
{
    struct register_caller caller = rig_caller(0);
    struct change change = {.apply = write_given, .argument = &record};

    assert_ok(register_change(&caller, &key, &change, &rig.arena, NULL, &rig.err));
}

static void put_marked(const char *name, uint8_t marks)
{
    write_record(rig_key(name), (struct record){.exists = true, .value = SLICE("v"), .due = marks});
}

static struct record read_record(const char *name)
{
    struct register_caller caller = rig_caller(0);
    struct record_key key = rig_key(name);
    struct record record;

    assert_ok(register_read(&caller, &key, 0, &rig.arena, &record, &rig.err));
    return record;
}

static void clear(const char *name, enum due_mark mark, struct record seen)
{
    struct register_caller caller = rig_caller(0);
    struct record_key key = rig_key(name);

    assert_ok(register_clear_due(&caller, &key, mark, &seen, &rig.err));
}

/* Of all buckets, as "bucket/name ". */
static const char *list_due(enum due_mark mark)
{
    struct register_caller caller = rig_caller(0);
    struct register_scan *scan =
        register_scan_new(&caller, &(struct scan_range){.due = mark, .onward = true});
    SCOPED(buffer) names = {0};
    struct record record;
    struct slice name;
    int more;

    while ((more = register_scan_next(scan, &name, &record, &rig.err)) > 0)
        buffer_printf(&names, "%d/%.*s ", (int)register_scan_key(scan).bucket, SLICE_ARGS(name));
    register_scan_free(scan);
    assert_ok(more);
    return arena_string(&rig.arena, buffer_slice(&names));
}

static void await_index(void)
{
    int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS;

    for (size_t i = 0; i < rig.store_count; i++)
        assert_ok(store_raise_level(rig.stores[i], &rig.err));
    for (size_t i = 0; i < rig.store_count; i++)
        for (; !rig.stores[i]->due_is_indexed; clock_sleep_us(20000))
            assert_true(clock_monotonic_ms() < deadline_ms);
}

static bool count_visit(struct slice key, struct slice row, void *context)
{
    (void)key, (void)row;
    (*(size_t *)context)++;
    return true;
}

static size_t rows_visited(void)
{
    size_t count = 0;

    assert_ok(store_scan_due(rig.stores[0], DUE_CONSOLIDATE, SLICE(""), ROW_KEYS_END, count_visit, &count,
                             &rig.err));
    return count;
}

static void test_a_scan_gives_one_mark_in_key_order_and_visits_nothing_else(void **state)
{
    (void)state;
    rig_start(3, 5, 3);
    await_index();
    write_record((struct record_key){RIG_BUCKET + 1, RECORD_OBJECT, SLICE("a")},
                 (struct record){.exists = true, .due = DUE_CONSOLIDATE});
    put_marked("d", DUE_CONSOLIDATE);
    put_marked("c", OTHER_MARK);
    put_marked("b", DUE_CONSOLIDATE | OTHER_MARK);
    for (int i = 0; i < 20; i++)
        rig_put(0, arena_printf(&rig.arena, "plain%d", i), "value");
    assert_string_equal(list_due(DUE_CONSOLIDATE), "7/b 7/d 8/a ");
    assert_string_equal(list_due(OTHER_MARK), "7/b 7/c ");
    assert_in_range(rows_visited(), 0, 3);
}

static void test_a_mark_outlasts_writes_and_is_cleared_only_from_unchanged_content(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    await_index();
    put_marked("key", DUE_CONSOLIDATE | OTHER_MARK);
    struct record seen = read_record("key");
    rig_put(0, "key", "newer");
    clear("key", DUE_CONSOLIDATE, seen);
    assert_string_equal(list_due(DUE_CONSOLIDATE), "7/key ");

    seen = read_record("key");
    clear("key", DUE_CONSOLIDATE, seen);
    assert_int_equal(rows_visited(), 0);
    assert_string_equal(list_due(OTHER_MARK), "7/key ");
    assert_string_equal(rig_get(0, "key"), "newer");
    assert_int_equal(read_record("key").changed_us, seen.changed_us);
}

static void test_a_tombstone_stays_until_its_last_mark_is_cleared(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    await_index();
    put_marked("key", DUE_CONSOLIDATE | OTHER_MARK);
    rig_put(0, "key", NULL);
    rig_level();
    assert_int_equal(registers_drop_tombstones(rig.nodes[0].registers, 0), 0);
    assert_string_equal(list_due(DUE_CONSOLIDATE), "");
    assert_string_equal(list_due(OTHER_MARK), "7/key ");
    assert_null(rig_get(0, "key"));

    clear("key", OTHER_MARK, read_record("key"));
    rig_level();
    assert_string_equal(list_due(OTHER_MARK), "");
    assert_int_equal(registers_drop_tombstones(rig.nodes[0].registers, 0), 1);
}

static void test_stores_that_missed_a_change_neither_hide_nor_revive_a_mark(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    await_index();
    put_marked("cleared", DUE_CONSOLIDATE);
    rig_level();
    rig.faults[0].deaf = true;
    clear("cleared", DUE_CONSOLIDATE, read_record("cleared"));
    put_marked("set", DUE_CONSOLIDATE);
    rig.faults[2].down = true;
    rig.faults[0].deaf = false;
    assert_string_equal(list_due(DUE_CONSOLIDATE), "7/set ");
}

/* Its bytes lack field 12. */
static void plant_level_1_row(const char *name, struct usage usage)
{
    SCOPED(buffer) row = {0};
    SCOPED(buffer) numbers = {0};
    size_t seal = field_begin_sealed(&row, "TROW", 1);

    for (size_t i = 0; i < USAGE_COUNTERS; i++)
        varint_put(&numbers, usage.of[i]);
    field_put_uint(&row, 1, 5);
    field_put_uint(&row, 3, 1);
    field_put_bytes(&row, 7, buffer_slice(&numbers));
    field_end_sealed(&row, seal);
    rig_plant_row(name, buffer_slice(&row));
}

static void test_objects_that_level_1_put_on_the_drives_are_due_once(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    plant_level_1_row("blob", (struct usage){{[USAGE_LIVE_OBJECTS] = 1, [USAGE_RAW_BYTES] = 9}});
    plant_level_1_row("inline", (struct usage){{[USAGE_LIVE_OBJECTS] = 1}});
    plant_level_1_row("old", (struct usage){{[USAGE_NONCURRENT_OBJECTS] = 1, [USAGE_RAW_BYTES] = 9}});
    plant_level_1_row("part", (struct usage){{[USAGE_UPLOAD_BYTES] = 1, [USAGE_RAW_BYTES] = 9}});
    assert_string_equal(list_due(DUE_CONSOLIDATE), "7/blob 7/old ");
    await_index();
    assert_string_equal(list_due(DUE_CONSOLIDATE), "7/blob 7/old ");
    assert_int_equal(rows_visited(), 2);

    clear("blob", DUE_CONSOLIDATE, read_record("blob"));
    rig_restart_nodes();
    await_index();
    assert_string_equal(list_due(DUE_CONSOLIDATE), "7/old ");
    assert_int_equal(rows_visited(), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_scan_gives_one_mark_in_key_order_and_visits_nothing_else),
        RIG_TEST(test_a_mark_outlasts_writes_and_is_cleared_only_from_unchanged_content),
        RIG_TEST(test_a_tombstone_stays_until_its_last_mark_is_cleared),
        RIG_TEST(test_stores_that_missed_a_change_neither_hide_nor_revive_a_mark),
        RIG_TEST(test_objects_that_level_1_put_on_the_drives_are_due_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
