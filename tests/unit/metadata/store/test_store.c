/* One store: its folder, its notes, its catalog, its rows' format, and a disk that fills or fails. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tarn/base/bytes.h"
#include "tarn/base/clock.h"
#include "tests/unit/metadata/rig.h"

#define DISK_BYTES (64 * MIB)

static _Atomic uint64_t disk_free_bytes = DISK_BYTES;
static atomic_bool writes_fail;

/* The linker sends the store's calls of these two here. */
int fake_space(const char *path, uint64_t *total_bytes, uint64_t *free_bytes,
               struct error *err) __asm__("__wrap_kv_folder_space");
int real_commit(struct kv_batch *batch, bool sync, struct error *err) __asm__("__real_kv_batch_commit");
int faulty_commit(struct kv_batch *batch, bool sync, struct error *err) __asm__("__wrap_kv_batch_commit");

int fake_space(const char *path, uint64_t *total_bytes, uint64_t *free_bytes, struct error *err)
{
    (void)path, (void)err;
    *total_bytes = DISK_BYTES;
    *free_bytes = disk_free_bytes;
    return 0;
}

int faulty_commit(struct kv_batch *batch, bool sync, struct error *err)
{
    int status = real_commit(batch, sync, err);

    return writes_fail ? error_set(err, ERR_IO, "the sync failed") : status;
}

static struct store_health check(size_t store)
{
    struct store_health health;

    store_check(rig.stores[store], &health);
    return health;
}

static void await_online(size_t store)
{
    for (int64_t until_ms = clock_monotonic_ms() + MINUTE_MS; !check(store).online; clock_sleep_us(50000))
        assert_true(clock_monotonic_ms() < until_ms);
}

static void test_only_a_folder_of_its_own_becomes_a_store(void **state)
{
    struct store *store;

    (void)state;
    rig_start(1, 1, 1);
    assert_int_equal(store_format(rig_store_path(0), &rig.err), ERR_EXISTS);
    assert_int_equal(store_open(rig_store_path(0), MIB, &store, &rig.err), ERR_CONFLICT);
    assert_int_equal(store_format(rig.folder, &rig.err), ERR_CONFLICT);

    const char *path = rig_store_path(1);
    assert_int_equal(store_open(path, MIB, &store, &rig.err), ERR_NOT_FOUND);
    assert_int_equal(access(path, F_OK), -1);
    assert_ok(kv_folder_begin_format(path, SLICE("cut short"), &rig.err));
    assert_int_equal(store_open(path, MIB, &store, &rig.err), ERR_NOT_FOUND);
    assert_ok(store_format(path, &rig.err));
    assert_ok(store_open(path, MIB, &store, &rig.err));
    assert_memory_not_equal(store_identity(store), store_identity(rig.stores[0]),
                            sizeof(struct store_identity));
    store_close(store);
}

static bool delete_in_order(struct slice key, struct slice value, void *context)
{
    uint32_t *next = context;

    assert_int_equal(load_be32(key.data), (*next)++);
    assert_true(slice_equal(key, value));
    assert_ok(store_delete_note(rig.stores[0], NOTES_REPAIR, key, &rig.err));
    return true;
}

/* A limit on the size of files stands in for a disk with that much room. */
static int open_with_room(const char *path, rlim_t room_bytes)
{
    struct store *store = NULL;
    struct rlimit usual;

    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){room_bytes, usual.rlim_max}), 0);
    int status = store_open(path, MIB, &store, &rig.err);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    store_close(store);
    return status;
}

static void test_with_little_room_a_store_opens_or_fails_but_never_aborts(void **state)
{
    rlim_t room_bytes = KIB;

    (void)state;
    rig_start(1, 1, 1);
    const char *path = rig_store_path(1);
    assert_ok(store_format(path, &rig.err));
    for (; open_with_room(path, room_bytes) < 0; room_bytes *= 2) {
        assert_int_equal(rig.err.code, ERR_IO);
        assert_true(room_bytes < MIB);
    }
    assert_true(room_bytes > KIB);
}

static void test_notes_keep_to_their_space_and_may_change_during_a_scan(void **state)
{
    SCOPED(buffer) value = {0};
    uint8_t bytes[4];
    struct slice key = slice_of(bytes, sizeof bytes);
    uint32_t next = 100;

    (void)state;
    rig_start(1, 1, 1);
    for (uint32_t i = 0; i < 400; i++) {
        store_be32(bytes, i);
        assert_ok(store_put_note(rig.stores[0], NOTES_REPAIR, key, key, false, &rig.err));
    }
    assert_ok(store_put_note(rig.stores[0], NOTES_JOBS, key, SLICE("other"), true, &rig.err));
    rig_restart_nodes();
    store_be32(bytes, next);
    assert_ok(store_scan_notes(rig.stores[0], NOTES_REPAIR, key, delete_in_order, &next, &rig.err));
    assert_int_equal(next, 400);
    store_be32(bytes, 399);
    assert_int_equal(store_get_note(rig.stores[0], NOTES_REPAIR, key, &value, &rig.err), ERR_NOT_FOUND);
    assert_ok(store_get_note(rig.stores[0], NOTES_JOBS, key, &value, &rig.err));
    assert_string_equal(buffer_string(&value), "other");
}

static const struct catalog_copy no_copy;

static void test_the_catalog_never_goes_back(void **state)
{
    SCOPED(buffer) catalog = {0};

    (void)state;
    rig_start(1, 1, 1);
    const struct partition_map *first = rig.map;
    rig_publish_map(rig_draft_map());
    assert_int_equal(store_install_catalog(rig.stores[0], 2, rig_draft_map(), &no_copy, &rig.err),
                     ERR_CONFLICT);
    rig.map = first;
    rig_restart_nodes();
    assert_ok(store_read_catalog(rig.stores[0], &catalog, &rig.err));
    assert_string_equal(buffer_string(&catalog), "catalog 2");
    assert_int_equal(store_enter(rig.stores[0], 1, 0, &rig.err), ERR_BUSY);
}

static void add_entry_bytes(struct slice name, struct slice bytes, void *all)
{
    (void)name;
    buffer_add(all, bytes);
}

/* A hole in the log can take the batch that staged an entry's bytes, and spare the one that named them. */
static void test_a_whole_installation_mends_an_entry_that_lacks_its_bytes(void **state)
{
    static const uint8_t key[1 + COPY_HASH_BYTES] = {SPACE_ENTRY_BYTES, 1};
    struct copy_entry entry = {SLICE("name"), SLICE("bytes"), key + 1};
    struct catalog_copy copy = {.root = SLICE("root"), .entries = &entry, .count = 1};
    SCOPED(buffer) all = {0};

    (void)state;
    rig_start(1, 1, 1);
    struct partition_map *map = rig_draft_map();
    assert_ok(store_install_catalog(rig.stores[0], 1, map, &copy, &rig.err));
    struct kv_batch *hole = kv_batch_new(rig.stores[0]->kv);
    kv_batch_delete(hole, KV_NOTES, slice_of(key, sizeof key));
    assert_ok(kv_batch_commit(hole, false, &rig.err));
    assert_int_equal(store_read_entries(rig.stores[0], add_entry_bytes, &all, &rig.err), ERR_CORRUPT);

    map->revision++;
    assert_ok(store_install_catalog(rig.stores[0], 1, map, &copy, &rig.err));
    assert_ok(store_read_entries(rig.stores[0], add_entry_bytes, &all, &rig.err));
    assert_string_equal(buffer_string(&all), "bytes");
}

static atomic_bool call_has_left, installed_too_soon;

static void install_or_leave(size_t index)
{
    struct partition_map next = *rig.map;
    struct error err;

    if (index == 0) {
        clock_sleep_us(200000);
        call_has_left = true;
        store_leave(rig.stores[0]);
        return;
    }
    next.revision++;
    installed_too_soon = store_install_catalog(rig.stores[0], 1, &next, &no_copy, &err) < 0 || !call_has_left;
}

static void test_a_new_revision_waits_for_older_calls(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    assert_ok(store_enter(rig.stores[0], 1, 0, &rig.err));
    rig_run_threads(2, install_or_leave);
    assert_false(installed_too_soon);
    assert_int_equal(store_enter(rig.stores[0], 1, 0, &rig.err), ERR_STALE);
}

static void test_an_emptied_folder_is_offline_and_stays_empty(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    rig_put(0, "key", "before");
    rig_level();
    const char *path = rig_store_path(0), *elsewhere = rig_store_path(9);
    assert_int_equal(rename(path, elsewhere), 0);
    assert_int_equal(mkdir(path, 0700), 0);
    assert_false(check(0).online);
    rig_put(0, "key", "after");
    assert_false(check(0).online);
    assert_int_equal(rmdir(path), 0);

    assert_int_equal(rename(elsewhere, path), 0);
    await_online(0);
    rig_level();
    assert_true(slice_is(rig_row(0, "key").record.value, "after"));
}

static void test_after_a_failed_write_the_store_reopens_and_catches_up_with_the_catalog(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    rig_put(0, "kept", "value");
    writes_fail = true;
    assert_true(rig_try_put(0, SLICE("key"), "value", &rig.err) < 0);
    writes_fail = false;
    rig.map = rig_draft_map();
    assert_int_equal(store_install_catalog(rig.stores[0], 1, rig.map, &no_copy, &rig.err), ERR_UNAVAILABLE);
    await_online(0);
    assert_ok(store_install_catalog(rig.stores[0], 1, rig.map, &no_copy, &rig.err));
    assert_string_equal(rig_get(0, "kept"), "value");
}

static void test_a_full_disk_refuses_new_records_but_not_deletes(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    const char *reserve = arena_printf(&rig.arena, "%s/tarn-reserve", rig_store_path(0));
    rig_put(0, "old", "value");
    assert_int_equal(access(reserve, F_OK), -1);
    disk_free_bytes = DISK_BYTES / 4;
    assert_false(check(0).nearly_full);
    assert_int_equal(access(reserve, F_OK), 0);

    disk_free_bytes = 0;
    assert_true(check(0).nearly_full);
    assert_int_equal(access(reserve, F_OK), -1);
    assert_int_equal(rig_try_put(0, SLICE("new"), "value", &rig.err), ERR_NO_SPACE);
    assert_string_equal(rig_get(0, "old"), "value");
    rig_put(0, "old", NULL);

    disk_free_bytes = DISK_BYTES;
    check(0);
    rig_put(0, "new", "value");
}

static struct slice plant_future_field(const char *name, uint32_t number)
{
    SCOPED(buffer) field = {0};

    rig_put(0, name, "old");
    struct row row = rig_row(0, name);
    field_put_bytes(&field, number, SLICE("from the future"));
    row.unknown.raw = arena_copy(&rig.arena, buffer_slice(&field));
    row_encode(&row, &rig.arena);
    rig_plant_row(name, row.encoded);
    return row.unknown.raw;
}

static void test_unknown_fields_are_kept_and_critical_ones_forbid_changes(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    struct slice field = plant_future_field("plain", 100);
    rig_put(0, "plain", "new");
    assert_true(slice_equal(rig_row(0, "plain").unknown.raw, field));

    plant_future_field("critical", 100 | FIELD_CRITICAL);
    assert_int_equal(rig_try_put(0, SLICE("critical"), NULL, &rig.err), ERR_UNSUPPORTED);
    assert_string_equal(rig_get(0, "critical"), "old");
}

static void test_a_damaged_row_is_never_taken_for_absent(void **state)
{
    struct record_key key = rig_key("key");
    struct record record;

    (void)state;
    rig_start(1, 3, 3);
    rig.faults[2].down = true;
    rig_put(0, "key", "value");
    rig.faults[1].down = true;
    rig_damage_row("key");
    rig.faults[2].down = false;
    struct register_caller caller = rig_caller(0);
    assert_int_equal(register_read(&caller, &key, 0, &rig.arena, &record, &rig.err), ERR_UNAVAILABLE);
}

static void test_a_read_has_a_damaged_row_healed(void **state)
{
    struct usage usage;

    (void)state;
    rig_start(1, 3, 3);
    rig_put(0, "key", "value");
    rig_level();
    rig_damage_row("key");
    assert_string_equal(rig_get(0, "key"), "value");
    for (int64_t until_ms = clock_monotonic_ms() + MINUTE_MS; rig_row(0, "key").damaged; rig_level())
        assert_true(clock_monotonic_ms() < until_ms);
    rig.faults[1].down = true;
    assert_string_equal(rig_get(0, "key"), "value");
    struct register_caller caller = rig_caller(0);
    assert_ok(register_usage(&caller, RIG_BUCKET, &usage, &rig.err));
    assert_int_equal(usage.of[USAGE_LIVE_OBJECTS], 1);
}

static int ignore_record(void *context, const struct record_key *key, const struct record *record,
                         struct error *err)
{
    (void)context, (void)key, (void)record, (void)err;
    return 0;
}

static void test_the_comparison_heals_a_row_that_nobody_reads(void **state)
{
    SCOPED(record_sweep) sweep = {.visit = ignore_record};

    (void)state;
    rig_start(1, 3, 3);
    rig_put(0, "key", "value");
    rig_level();
    rig_damage_row("key");
    struct register_caller caller = rig_caller(0);
    memset(&sweep.partitions, 0xff, sizeof sweep.partitions);
    assert_int_equal(register_sweep(&caller, &sweep, &rig.err), 0);
    assert_true(slice_is(rig_row(0, "key").record.value, "value"));
}

/* The only other store that has the chosen row is away. */
static void test_a_damaged_row_is_not_healed_from_a_store_that_lags(void **state)
{
    struct record_key key = rig_key("key");

    (void)state;
    rig_start(1, 3, 3);
    rig_put(0, "key", "old");
    rig_level();
    rig.faults[1].down = true;
    rig_put(0, "key", "new");
    rig.faults[2].down = true;
    rig_damage_row("key");
    rig.faults[1].down = false;
    struct register_caller caller = rig_caller(0);
    assert_int_equal(register_catch_up(&caller, &key, 1, &rig.err), ERR_UNAVAILABLE);
    rig.faults[2].down = false;
    assert_ok(register_catch_up(&caller, &key, 1, &rig.err));
    assert_true(slice_is(rig_row(0, "key").record.value, "new"));
}

static void test_a_damaged_tombstone_is_dropped_with_its_mark(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    /* The first vote saves the bounds, and the first drop a position for each replica. */
    size_t notes = rig_count_keys(0, KV_NOTES) + 1 + 3;
    rig.faults[0].deaf_to_notices = true;
    rig_put(0, "key", "value");
    rig_put(0, "key", NULL);
    rig_level();
    rig_damage_row("key");
    for (int64_t until_ms = clock_monotonic_ms() + MINUTE_MS;
         rig_count_keys(0, KV_ROWS_AND_SHELF) > 0 || rig_count_keys(0, KV_NOTES) > notes; rig_level()) {
        assert_true(clock_monotonic_ms() < until_ms);
        registers_drop_tombstones(rig.nodes[0].registers, 0);
    }
}

static void test_a_damaged_row_does_not_stop_a_purge(void **state)
{
    SCOPED(buffer) position = {0};
    bool all[PARTITION_COUNT];

    (void)state;
    rig_start(1, 1, 1);
    rig_put(0, "key", "value");
    rig_damage_row("key");
    memset(all, true, sizeof all);
    assert_int_equal(store_purge(rig.stores[0], all, PARTITION_COUNT, &position, INT64_MAX, &rig.err), 1);
    assert_int_equal(rig_count_keys(0, KV_ROWS_AND_SHELF), 0);
}

static void test_a_row_admits_which_writes_it_has_forgotten(void **state)
{
    struct row row = {0};

    (void)state;
    SCOPED(arena) arena = {0};
    for (uint64_t time_us = 1; time_us <= 500; time_us++)
        row = row_after_write(&row, &(struct record){.exists = true}, (struct ballot){time_us, 9}, &arena);
    assert_in_range(row.forgotten_us, 1, 400);
    for (uint64_t time_us = 1; time_us <= 500; time_us++)
        assert_int_equal(row_remembers_write(&row, (struct ballot){time_us, 9}), time_us > row.forgotten_us);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_only_a_folder_of_its_own_becomes_a_store),
        RIG_TEST(test_with_little_room_a_store_opens_or_fails_but_never_aborts),
        RIG_TEST(test_notes_keep_to_their_space_and_may_change_during_a_scan),
        RIG_TEST(test_the_catalog_never_goes_back),
        RIG_TEST(test_a_whole_installation_mends_an_entry_that_lacks_its_bytes),
        RIG_TEST(test_a_new_revision_waits_for_older_calls),
        RIG_TEST(test_an_emptied_folder_is_offline_and_stays_empty),
        RIG_TEST(test_after_a_failed_write_the_store_reopens_and_catches_up_with_the_catalog),
        RIG_TEST(test_a_full_disk_refuses_new_records_but_not_deletes),
        RIG_TEST(test_unknown_fields_are_kept_and_critical_ones_forbid_changes),
        RIG_TEST(test_a_damaged_row_is_never_taken_for_absent),
        RIG_TEST(test_a_read_has_a_damaged_row_healed),
        RIG_TEST(test_the_comparison_heals_a_row_that_nobody_reads),
        RIG_TEST(test_a_damaged_row_is_not_healed_from_a_store_that_lags),
        RIG_TEST(test_a_damaged_tombstone_is_dropped_with_its_mark),
        RIG_TEST(test_a_damaged_row_does_not_stop_a_purge),
        cmocka_unit_test(test_a_row_admits_which_writes_it_has_forgotten),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
