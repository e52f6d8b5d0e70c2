/* Pages: a store holds exactly those that its row names. */
#include "tests/unit/metadata/rig.h"

struct edit {
    size_t drop, add, page_bytes; /* drops the lowest ids */
};

static atomic_uint attempts;

/* A page's bytes follow from its id. */
static struct slice page_content(struct arena *arena, uint64_t id, size_t size)
{
    uint8_t *bytes = arena_zeroed(arena, size + 1, 1);

    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)((id >> (i % 57)) + i);
    return slice_of(bytes, size);
}

static bool is_content_of(struct slice bytes, uint64_t id)
{
    SCOPED(arena) arena = {0};

    return slice_equal(bytes, page_content(&arena, id, bytes.size));
}

static int edit_pages(struct round *round, void *argument, struct error *err)
{
    const struct edit *edit = argument;
    uint64_t *ids = ARENA_ARRAY(round->arena, uint64_t, round->current.page_count + edit->add);
    size_t count = 0;

    attempts++;
    for (size_t i = edit->drop; i < round->current.page_count; i++)
        ids[count++] = round->current.page_ids[i];
    if (count > 0) {
        struct slice bytes;

        if (round_read_page(round, ids[0], &bytes, err) < 0)
            return err->code;
        if (!is_content_of(bytes, ids[0]))
            return error_set(err, ERR_CORRUPT, "wrong bytes");
    }
    for (size_t i = 0; i < edit->add; i++) {
        uint64_t id = ids[count++] = page_new_id();

        *ARENA_PUSH(round->arena, &round->new_pages) =
            (struct page){id, page_content(round->arena, id, edit->page_bytes)};
    }
    round->next = (struct record){.exists = true, .page_ids = ids, .page_count = count, .eager_page = ids[0]};
    return ROUND_WRITE;
}

static int try_edit(size_t node, struct edit edit, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct register_caller caller = rig_caller(node);
    struct record_key key = rig_key("key");

    return register_change(&caller, &key, &(struct change){.apply = edit_pages, .argument = &edit}, &arena,
                           NULL, err);
}

static struct record check_record(size_t node, size_t pages, size_t page_bytes)
{
    struct register_caller caller = rig_caller(node);
    struct record_key key = rig_key("key");
    struct record record;

    assert_ok(register_read(&caller, &key, READ_EAGER_PAGE, &rig.arena, &record, &rig.err));
    assert_int_equal(record.page_count, pages);
    assert_int_equal(record.eager_bytes.size, page_bytes);
    assert_true(is_content_of(record.eager_bytes, record.eager_page));
    for (size_t i = 0; i < pages; i++) {
        SCOPED(arena) arena = {0};
        struct slice bytes;

        assert_ok(register_read_page(&caller, &key, record.page_ids[i], &arena, &bytes, &rig.err));
        assert_int_equal(bytes.size, page_bytes);
        assert_true(is_content_of(bytes, record.page_ids[i]));
    }
    return record;
}

static void assert_every_store_has(size_t pages)
{
    rig_level();
    for (size_t i = 0; i < rig.store_count; i++)
        assert_int_equal(rig_count_keys(i, KV_PAGES), pages);
}

static void test_pages_come_and_go_with_the_row(void **state)
{
    struct record_key key = rig_key("key");
    struct slice bytes;

    (void)state;
    rig_start(3, 3, 3);
    assert_ok(try_edit(0, (struct edit){.add = 5, .page_bytes = 1000}, &rig.err));
    uint64_t dropped = check_record(1, 5, 1000).page_ids[0];
    assert_ok(try_edit(2, (struct edit){.drop = 3, .add = 1, .page_bytes = 1000}, &rig.err));
    check_record(0, 3, 1000);
    assert_every_store_has(3);
    struct register_caller caller = rig_caller(1);
    assert_int_equal(register_read_page(&caller, &key, dropped, &rig.arena, &bytes, &rig.err), ERR_NOT_FOUND);
    rig_put(0, "key", NULL);
    assert_every_store_has(0);
}

static void test_a_damaged_row_is_healed_with_its_pages(void **state)
{
    struct record_key key = rig_key("key");

    (void)state;
    rig_start(3, 3, 3);
    assert_ok(try_edit(0, (struct edit){.add = 5, .page_bytes = 1000}, &rig.err));
    rig_level();
    rig_damage_row("key");
    struct register_caller caller = rig_caller(1);
    assert_ok(register_catch_up(&caller, &key, 1, &rig.err));
    assert_int_equal(rig_row(0, "key").record.page_count, 5);
    registers_drop_orphan_pages(rig.nodes[0].registers, 0);
    assert_every_store_has(5);
}

static void test_pages_beyond_one_message_are_staged(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    assert_ok(try_edit(0, (struct edit){.add = 10, .page_bytes = PAGE_BYTES_MAX}, &rig.err));
    check_record(1, 10, PAGE_BYTES_MAX);
    assert_every_store_has(10);
    attempts = 0;
    assert_ok(try_edit(0, (struct edit){.drop = 10, .add = 5000}, &rig.err));
    rig_level();
    /* On a busy machine an attempt may be given up, and only that leaves pages behind. */
    for (size_t node = 0; node < rig.node_count; node++)
        assert_true(registers_drop_orphan_pages(rig.nodes[node].registers, 0) == 0 || attempts > 1);
    assert_every_store_has(5000);
}

static void test_a_store_that_lacks_pages_gets_them_before_it_counts(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    rig.faults[2].down = true;
    assert_ok(try_edit(0, (struct edit){.add = 6, .page_bytes = 700000}, &rig.err));
    rig.faults[0].down = true;
    rig.faults[2].down = false;
    assert_ok(try_edit(2, (struct edit){.add = 1, .page_bytes = 700000}, &rig.err));
    assert_int_equal(rig_count_keys(2, KV_PAGES), 7);
    rig.faults[1].down = true;
    rig.faults[0].down = false;
    check_record(0, 7, 700000);
}

static atomic_uint race_failures, race_doubts;

static void edit_and_read(size_t index)
{
    for (size_t i = 0; i < 20; i++) {
        SCOPED(arena) arena = {0};
        struct register_caller caller = rig_caller(index % 3);
        struct record_key key = rig_key("key");
        struct record record;
        struct error err;
        int status = try_edit(index % 3, (struct edit){.drop = 1, .add = 1, .page_bytes = 100}, &err);

        race_doubts += status == ERR_UNKNOWN_OUTCOME;
        race_failures += status < 0 && status != ERR_UNKNOWN_OUTCOME;
        race_failures += register_read(&caller, &key, READ_EAGER_PAGE, &arena, &record, &err) < 0 ||
                         record.eager_bytes.size != 100 ||
                         !is_content_of(record.eager_bytes, record.eager_page);
    }
}

static void test_racing_edits_never_lose_a_page(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    assert_ok(try_edit(0, (struct edit){.add = 4, .page_bytes = 100}, &rig.err));
    rig_run_threads(9, edit_and_read);
    assert_int_equal(race_failures, 0);
    assert_true(race_doubts < 10);
    check_record(0, 4, 100);
}

static void test_pages_staged_in_vain_are_dropped(void **state)
{
    SCOPED(buffer) key = {0};

    (void)state;
    rig_start(1, 1, 1);
    assert_ok(try_edit(0, (struct edit){.add = 1, .page_bytes = 10}, &rig.err));
    row_key_add(&key, (struct record_key[]){rig_key("key")});
    struct exchange stage = {
        .store = rig.stores[0], .arena = &rig.arena, .request = {.store = 1, .key = buffer_slice(&key)}};
    message_add(&stage.request, &rig.arena, (struct item){.number = 1, .bytes = SLICE("stray")});
    message_add(&stage.request, &rig.arena, (struct item){.number = check_record(0, 1, 10).eager_page});
    assert_ok(acceptor_serve(METHOD_STAGE, &stage, &rig.err));
    assert_int_equal(registers_drop_orphan_pages(rig.nodes[0].registers, 3600000), 0);
    assert_int_equal(registers_drop_orphan_pages(rig.nodes[0].registers, 0), 1);
    assert_every_store_has(1);
    check_record(0, 1, 10);
}

static int name_unknown_page(struct round *round, void *argument, struct error *err)
{
    (void)err;
    round->next = (struct record){.exists = true, .page_ids = argument, .page_count = 1};
    return ROUND_WRITE;
}

static void test_a_record_with_bad_pages_is_refused(void **state)
{
    struct record_key key = rig_key("key");
    uint64_t id = 99;

    (void)state;
    rig_start(1, 1, 1);
    struct register_caller caller = rig_caller(0);
    assert_int_equal(register_change(&caller, &key,
                                     &(struct change){.apply = name_unknown_page, .argument = &id},
                                     &rig.arena, NULL, &rig.err),
                     ERR_INVALID);
    assert_int_equal(try_edit(0, (struct edit){.add = 1, .page_bytes = PAGE_BYTES_MAX + 1}, &rig.err),
                     ERR_TOO_LARGE);
    assert_null(rig_get(0, "key"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_pages_come_and_go_with_the_row),
        RIG_TEST(test_a_damaged_row_is_healed_with_its_pages),
        RIG_TEST(test_pages_beyond_one_message_are_staged),
        RIG_TEST(test_a_store_that_lacks_pages_gets_them_before_it_counts),
        RIG_TEST(test_racing_edits_never_lose_a_page),
        RIG_TEST(test_pages_staged_in_vain_are_dropped),
        RIG_TEST(test_a_record_with_bad_pages_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
