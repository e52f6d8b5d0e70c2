/* test_formats.c - the stored bytes of rows, marks, and a store's label and state. */
#include <stdlib.h>

#include "metadata/store/store_private.h"
#include "tests/unit/folders.h"
#include "tests/unit/stored_bytes.h"

static struct error err;

static void check_row(struct row row, const char *hex)
{
    SCOPED(arena) arena = {0};
    struct row decoded;

    row_encode(&row, &arena);
    assert_stored(row.encoded, hex);
    assert_int_equal(row_decode(row.encoded, &arena, &decoded, &err), 0);
    assert_int_equal(decoded.record.exists, row.record.exists);
    assert_int_equal(decoded.record.due, row.record.due);
    assert_int_equal(decoded.record.changed_us, row.record.changed_us);
    row_encode(&decoded, &arena);
    assert_true(slice_equal(decoded.encoded, row.encoded));
}

static void test_a_row(void **state)
{
    struct slice write = SLICE("\7\0\0\0\0\0\0\0\10\0\0\0\0\0\0\0");
    struct record record = {.exists = true,
                            .value = SLICE("v"),
                            .page_ids = (uint64_t[]){3, 4},
                            .page_count = 2,
                            .eager_page = 4,
                            .usage = {{1, 2, 3, 4, 5, 6, 300}},
                            .changed_us = 5,
                            .era = 6,
                            .due = 3};

    (void)state;
    check_row(
        (struct row){
            .ballot = {1, 2}, .record = record, .writes = write, .forgotten_us = 9, .unknown = LATER_FIELD},
        "54524f5701040108020c0111017615100300000000000000040000000000000018041d0801020304"
        "0506ac02211007000000000000000800000000000000240928052c063003b4020902e22c55");
    check_row((struct row){.ballot = {1, 0}, .record = {.exists = true, .changed_us = 7}, .writes = write},
              "54524f5701040108000c011d07000000000000002110070000000000000008000000000000003c38"
              "0467");
    check_row((struct row){.ballot = {1, 0}}, "54524f5701040108004beab5d7");
}

static void test_a_mark(void **state)
{
    SCOPED(buffer) slots = {0};
    struct mark mark;

    (void)state;
    mark_put(&slots, &(struct mark){1, 2, 3, 4, 5});
    mark_put(&slots, &(struct mark){0});
    struct slice rest = buffer_slice(&slots);
    assert_stored(rest, "13544d524b01040108020c0310041405742890700000000000000000000000000000000000000000"
                        "00000000000000000000000000000000000000000000000013544d524b01040008000c0010001400"
                        "5ea7b4b7000000000000000000000000000000000000000000000000000000000000000000000000"
                        "0000000000000000");
    assert_true(mark_take(&rest, &mark));
    assert_true(mark.folder == 1 && mark.store == 2 && mark.node == 3 && mark.run == 4 && mark.count == 5);
}

/* Its first `size` bytes. */
static void assert_state(struct store *store, const char *format, size_t size, const char *hex)
{
    SCOPED(buffer) key = {0};
    SCOPED(buffer) value = {0};

    buffer_add_byte(&key, SPACE_STATE);
    buffer_add_string(&key, format);
    assert_int_equal(kv_get(store->kv, KV_NOTES, buffer_slice(&key), &value, &err), 1);
    assert_stored(slice_take(buffer_slice(&value), size), hex);
}

static void test_a_stores_own_state(void **state)
{
    char path[] = "/tmp/tarn-formats-XXXXXX";
    struct partition partitions[2] = {{.current = {1, {{.store = 3}}}}};
    struct partition_map map = {
        .revision = 4, .hash = PARTITION_HASH_XXH3, .count = 2, .partitions = partitions};
    SCOPED(buffer) label = {0};
    struct store *store;

    (void)state;
    assert_int_equal(store_format(mkdtemp(path), &err), 0);
    size_t seal = field_begin_sealed(&label, "TSTO", 1);
    field_put_bytes(&label, 1, SLICE("0123456789abcdef"));
    field_end_sealed(&label, seal);
    assert_int_equal(kv_folder_replace_label(path, buffer_slice(&label), &err), 0);
    assert_int_equal(store_open(path, MIB, &store, &err), 0);
    assert_int_equal(store_raise_level(store, &err), 0);
    label.size = 0;
    assert_int_equal(kv_folder_read_label(path, &label, &err), 0);
    assert_stored(buffer_slice(&label), "5453544f010510303132333435363738396162636465660a02cdbcc4ef");

    assert_int_equal(store_install_catalog(store, 3, &map, &(struct catalog_copy){0}, &err), 0);
    assert_state(store, "TMEM", SIZE_MAX, "544d454d01040308040d02010011001174edcb");
    assert_int_equal(slot_promise(store, store->slots, (struct ballot){1, 1}, &(struct ballot){0}, &err), 1);
    assert_state(store, "TBND", SIZE_MAX, "54424e440104c18db70108007ca3b820");
    map.revision = 5, map.move_id = 6, map.floor_us = 7;
    assert_int_equal(
        store_install_catalog(store, 3, &map, &(struct catalog_copy){.root = SLICE("root")}, &err), 0);
    assert_state(store, "TMEM", SIZE_MAX, "544d454d01040308050d0201001104726f6f7414064eeb6b93");
    assert_state(store, "TBND", SIZE_MAX, "54424e440104c18db701080797c772f4");

    store->runs[0] = (struct run){8, 0};
    assert_int_equal(runs_begin(store, &err), 0);
    assert_state(store, "TRUN", 10, "5452554e010408080004"); /* up to the new run's random id */
    store_close(store);
    assert_int_equal(remove_all(path), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_row),
        cmocka_unit_test(test_a_mark),
        cmocka_unit_test(test_a_stores_own_state),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
