/* Scans and totals against a model, and the housekeeping that keeps stores level. */
#include <glob.h>
#include <stdlib.h>

#include "tarn/base/clock.h"
#include "tests/unit/metadata/rig.h"

#define NAME_BYTES_MAX 4
#define NAMES (4 + 4 * 4 + 4 * 4 * 4 + 4 * 4 * 4 * 4)

static const uint8_t alphabet[] = {0x00, '/', 'a', 0xff};

/* Every name over the alphabet, in order. */
static struct entry {
    struct slice name;
    const char *value;
} model[NAMES];

static int compare_entries(const void *a, const void *b)
{
    return slice_compare(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

static void make_model(void)
{
    size_t count = 0;

    for (size_t size = 1; size <= NAME_BYTES_MAX; size++)
        for (size_t digits = 0; digits < 1U << (2 * size); digits++) {
            uint8_t *name = arena_zeroed(&rig.arena, size, 1);

            for (size_t i = 0; i < size; i++)
                name[i] = alphabet[(digits >> (2 * i)) & 3];
            model[count++] = (struct entry){.name = slice_of(name, size)};
        }
    qsort(model, NAMES, sizeof *model, compare_entries);
}

static void change_some(uint64_t *dice, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct entry *entry = &model[rig_random(dice, NAMES)];

        entry->value = rig_random(dice, 4) == 0 ? NULL : arena_printf(&rig.arena, "%zu", i);
        assert_ok(rig_try_put(rig_random(dice, rig.node_count), entry->name, entry->value, &rig.err));
    }
}

static struct slice random_start(uint64_t *dice, size_t size_max)
{
    struct slice name = model[rig_random(dice, NAMES)].name;

    return slice_take(name, rig_random(dice, size_max + 1));
}

static void check_random_scan(uint64_t *dice, size_t node)
{
    struct register_caller caller = rig_caller(node);
    struct scan_range range = {.bucket = RIG_BUCKET, .kind = RECORD_OBJECT};
    struct slice name, skipped = {0};
    struct record record;

    range.prefix = random_start(dice, 2);
    range.from = random_start(dice, 3);
    range.expected = rig_random(dice, 2) ? rig_random(dice, 4) : 1000;
    struct register_scan *scan = register_scan_new(&caller, &range);
    for (const struct entry *entry = model; entry < model + NAMES; entry++) {
        if (!entry->value || !slice_starts_with(entry->name, range.prefix) ||
            slice_compare(entry->name, range.from) < 0 ||
            (skipped.data && slice_starts_with(entry->name, skipped)))
            continue;
        assert_int_equal(register_scan_next(scan, &name, &record, &rig.err), 1);
        assert_true(slice_equal(name, entry->name));
        assert_true(slice_is(record.value, entry->value));
        if (rig_random(dice, 8) == 0) {
            skipped = slice_take(entry->name, 2 + rig_random(dice, 2));
            register_scan_skip_prefix(scan, slice_take(name, skipped.size));
        }
    }
    assert_int_equal(register_scan_next(scan, &name, &record, &rig.err), 0);
    register_scan_free(scan);
}

static void check_usage(void)
{
    struct register_caller caller = rig_caller(0);
    struct usage expected = {0}, found;

    for (size_t i = 0; i < NAMES; i++) {
        expected.of[USAGE_LIVE_OBJECTS] += model[i].value != NULL;
        expected.of[USAGE_LIVE_BYTES] += slice_from(model[i].value).size;
    }
    assert_ok(register_usage(&caller, RIG_BUCKET, &found, &rig.err));
    assert_memory_equal(&found, &expected, sizeof found);
    assert_ok(register_usage(&caller, RIG_BUCKET + 1, &found, &rig.err));
    assert_int_equal(found.of[USAGE_LIVE_OBJECTS], 0);
}

/* Each phase has another store away, so the scans meet stores that missed changes. */
static void check_against_model(void)
{
    uint64_t dice = rig.seed;

    make_model();
    for (size_t away = 0; away < rig.store_count; away++) {
        rig.faults[away].down = true;
        for (size_t i = 0; i < 15; i++)
            check_random_scan(&dice, i % rig.node_count);
        change_some(&dice, 120);
        rig.faults[away].down = false;
    }
    for (size_t i = 0; i < 30; i++)
        check_random_scan(&dice, i % rig.node_count);
    rig_level();
    check_usage();
}

static void test_scans_match_the_model_on_four_nodes(void **state)
{
    (void)state;
    rig_start(4, 4, 3);
    check_against_model();
}

static void test_scans_match_the_model_on_five_local_stores(void **state)
{
    (void)state;
    rig_start(1, 5, 5);
    check_against_model();
}

static void put_numbered(size_t count, const char *value)
{
    for (size_t i = 0; i < count; i++)
        rig_put(0, arena_printf(&rig.arena, "%04zu", i), value);
}

static size_t take_rows(struct register_scan *scan, size_t limit)
{
    struct slice name;
    struct record record;
    size_t count = 0;

    for (int found = 1; found > 0 && count < limit; count += (size_t)found)
        assert_ok(found = register_scan_next(scan, &name, &record, &rig.err));
    return count;
}

static void test_a_scan_outlasts_a_new_catalog_and_a_frozen_node(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    put_numbered(100, "value");
    struct register_caller caller = rig_caller(0);
    struct register_scan *scan =
        register_scan_new(&caller, &(struct scan_range){.bucket = RIG_BUCKET, .kind = RECORD_OBJECT});
    assert_int_equal(take_rows(scan, 5), 5);
    rig_publish_map(rig_draft_map());
    assert_int_equal(take_rows(scan, 20), 20);
    rig.faults[1].frozen = true;
    assert_int_equal(take_rows(scan, 30), 30);
    rig.faults[2].frozen = true;
    rig.faults[1].frozen = false;
    assert_int_equal(take_rows(scan, SIZE_MAX), 45);
    register_scan_free(scan);
}

static void test_a_scan_without_a_quorum_fails_rather_than_ends(void **state)
{
    struct slice name;
    struct record record;

    (void)state;
    rig_start(1, 3, 3);
    rig.faults[0].down = rig.faults[1].down = true;
    struct register_caller caller = rig_caller(0);
    struct register_scan *scan =
        register_scan_new(&caller, &(struct scan_range){.bucket = RIG_BUCKET, .kind = RECORD_OBJECT});
    assert_int_equal(register_scan_next(scan, &name, &record, &rig.err), ERR_UNAVAILABLE);
    register_scan_free(scan);
}

static void test_skipped_prefixes_are_mostly_left_unread(void **state)
{
    struct slice name;
    struct record record;
    size_t prefixes = 0;

    (void)state;
    rig_start(1, 1, 1);
    put_numbered(1000, "value");
    struct register_caller caller = rig_caller(0);
    struct register_scan *scan = register_scan_new(
        &caller, &(struct scan_range){.bucket = RIG_BUCKET, .kind = RECORD_OBJECT, .expected = 50});
    rig.rows_sent = 0;
    for (; register_scan_next(scan, &name, &record, &rig.err) == 1; prefixes++)
        register_scan_skip_prefix(scan, slice_take(name, 2));
    register_scan_free(scan);
    assert_int_equal(prefixes, 10);
    assert_true(rig.rows_sent < 400);
}

static void test_a_store_that_was_away_catches_up_by_itself(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    rig.faults[2].down = true;
    put_numbered(300, "value");
    assert_int_equal(registers_replay_hints(rig.nodes[0].registers), 1);
    rig_restart_nodes();
    assert_int_equal(rig_count_keys(2, KV_ROWS_AND_SHELF), 0);
    rig.faults[2].down = false;
    for (int64_t until_ms = clock_monotonic_ms() + 2 * MINUTE_MS;
         rig_count_keys(2, KV_ROWS_AND_SHELF) < 300;) {
        assert_true(clock_monotonic_ms() < until_ms);
        rig_greet_stores(0);
        clock_sleep_us(100000);
    }
    assert_true(slice_is(rig_row(2, "0299").record.value, "value"));
}

static size_t count_all_rows(void)
{
    return rig_count_keys(0, KV_ROWS_AND_SHELF) + rig_count_keys(1, KV_ROWS_AND_SHELF) +
           rig_count_keys(2, KV_ROWS_AND_SHELF);
}

static void test_a_tombstone_stays_while_a_replica_has_the_old_row(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    rig_put(0, "key", "old");
    rig_level();
    rig.faults[2].deaf = true;
    rig_put(0, "key", NULL);
    assert_int_equal(registers_drop_tombstones(rig.nodes[0].registers, 0), 0);
    rig.faults[2].down = true;
    assert_int_equal(registers_drop_tombstones(rig.nodes[0].registers, 0), 0);
    assert_int_equal(count_all_rows(), 3);

    rig.faults[2].down = rig.faults[2].deaf = false;
    rig_level();
    assert_int_equal(registers_drop_tombstones(rig.nodes[0].registers, HOUR_MS), 0);
    registers_drop_tombstones(rig.nodes[0].registers, 0);
    assert_int_equal(count_all_rows(), 0);
    assert_null(rig_get(0, "key"));
}

static void test_old_tombstones_go_by_themselves(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    put_numbered(300, "value");
    put_numbered(290, NULL);
    rig_level();
    registers_observe(rig.nodes[1].registers, (uint64_t)(clock_wall_us() + HOUR_MS * 1000));
    for (int64_t until_ms = clock_monotonic_ms() + 2 * MINUTE_MS; count_all_rows() > 30;) {
        rig_greet_stores(1);
        assert_true(clock_monotonic_ms() < until_ms);
        clock_sleep_us(100000);
    }
    assert_int_equal(count_all_rows(), 30);
}

static bool engine_has_tables(void)
{
    glob_t tables;
    int status = glob(arena_printf(&rig.arena, "%s/*.sst", rig_store_path(0)), 0, NULL, &tables);

    globfree(&tables);
    return status == 0;
}

static void test_a_mass_delete_does_not_linger_in_memory(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    rig_put(0, "kept", "value");
    assert_false(engine_has_tables());
    rig_put_and_delete(1280);
    registers_drop_tombstones(rig.nodes[0].registers, 0);
    assert_true(engine_has_tables());
    assert_int_equal(rig_count_keys(0, KV_ROWS_AND_SHELF), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_scans_match_the_model_on_four_nodes),
        RIG_TEST(test_scans_match_the_model_on_five_local_stores),
        RIG_TEST(test_a_scan_outlasts_a_new_catalog_and_a_frozen_node),
        RIG_TEST(test_a_scan_without_a_quorum_fails_rather_than_ends),
        RIG_TEST(test_skipped_prefixes_are_mostly_left_unread),
        RIG_TEST(test_a_store_that_was_away_catches_up_by_itself),
        RIG_TEST(test_a_tombstone_stays_while_a_replica_has_the_old_row),
        RIG_TEST(test_old_tombstones_go_by_themselves),
        RIG_TEST(test_a_mass_delete_does_not_linger_in_memory),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
