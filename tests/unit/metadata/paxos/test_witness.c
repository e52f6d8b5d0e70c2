/* test_witness.c - which marks accuse a store, and when a store may vote. */
#include "tarn/base/clock.h"
#include "tests/unit/metadata/rig.h"

static struct mark mark_of(size_t store)
{
    struct mark mark;

    assert_true(store_mark(rig.stores[store], &mark));
    return mark;
}

static int read_from(size_t node, size_t store, const char *name)
{
    SCOPED(buffer) key = {0};
    struct record_key record = rig_key(name);
    struct store_call call = {.address = rig_address(store),
                              .method = METHOD_READ,
                              .revision = rig.map->revision,
                              .deadline_ms = clock_monotonic_ms() + 10 * SECOND_MS};
    struct message reply;

    row_key_add(&key, &record);
    return registers_call(rig.nodes[node].registers, &call, &(struct message){.key = buffer_slice(&key)},
                          &rig.arena, &reply, &rig.err);
}

/* The node goes on running, as after a snapshot from before the last change. */
static void resume_from_snapshot(size_t node, uint64_t count)
{
    struct witness *witness = &rig.nodes[node].registers->witness;

    rig.stores[node]->count = count;
    LOCK_SCOPE(&witness->lock);
    for (size_t i = 0; i < witness->sightings.count; i++)
        witness->sightings.items[i].mark.count = 0;
}

static void forget_row(const char *name)
{
    SCOPED(buffer) key = {0};
    struct kv_batch *batch = kv_batch_new(rig.stores[0]->kv);

    row_key_add(&key, (struct record_key[]){rig_key(name)});
    kv_batch_delete(batch, KV_ROWS, buffer_slice(&key));
    assert_ok(kv_batch_commit(batch, false, &rig.err));
}

static void test_a_store_votes_only_once_a_majority_of_the_partition_has_replied(void **state)
{
    (void)state;
    rig_start(5, 5, 5);
    rig.without_heartbeats = true;
    rig_restart_nodes();

    assert_int_equal(read_from(1, 0, "key"), ERR_UNAVAILABLE);
    rig_beat(0, 1);
    rig_beat(2, 0);
    assert_int_equal(read_from(1, 0, "key"), ERR_UNAVAILABLE);
    rig_beat(0, 2);
    assert_ok(read_from(1, 0, "key"));
}

static void test_a_store_waits_for_all_before_a_majority_will_do(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    rig.nodes[0].registers->witness.wait_is_over = false;

    assert_int_equal(read_from(1, 0, "key"), ERR_BUSY);
    witness_end_wait(rig.nodes[0].registers);
    assert_ok(read_from(1, 0, "key"));
}

static void test_a_call_finds_out_a_machine_that_was_resumed(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    uint64_t before = mark_of(0).count;
    rig_put(1, "key", "value");
    rig_level();
    assert_ok(read_from(1, 0, "key"));

    resume_from_snapshot(0, before);
    for (int i = 0; i < 100; i++)
        assert_ok(store_put_note(rig.stores[0], NOTES_JOBS, SLICE("busy"), SLICE("alone"), true, &rig.err));
    assert_int_equal(read_from(1, 0, "key"), ERR_UNAVAILABLE);
    assert_true(store_has_forgotten(rig.stores[0]));
    rig_restart_nodes();
    assert_true(store_has_forgotten(rig.stores[0]));
}

static void test_a_resumed_machine_takes_back_the_vote_of_its_own_store(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    uint64_t before = mark_of(0).count;
    rig.faults[2].down = true;
    rig_put(0, "key", "value");
    rig_beat(2, 0);

    resume_from_snapshot(0, before);
    forget_row("key");
    rig.faults[1].down = true;
    rig.faults[2].down = false;
    struct register_caller caller = rig_caller(0);
    struct record_key key = rig_key("key");
    struct record record;
    assert_int_equal(register_read(&caller, &key, 0, &rig.arena, &record, &rig.err), ERR_UNAVAILABLE);
    assert_true(store_has_forgotten(rig.stores[0]));
}

static void test_a_node_shows_its_marks_with_the_writes_that_it_coordinates(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    uint64_t before = mark_of(0).count;
    rig.faults[2].down = true;
    rig_put(0, "key", "first");
    rig_put(0, "key", "second");

    resume_from_snapshot(0, before);
    assert_int_equal(read_from(1, 0, "key"), ERR_UNAVAILABLE);
    assert_true(store_has_forgotten(rig.stores[0]));
}

static void test_a_node_shows_no_mark_to_a_witness_that_it_has_not_heard(void **state)
{
    SCOPED(buffer) marks = {0};

    (void)state;
    rig_start(3, 3, 3);
    rig.without_heartbeats = true;
    rig_restart_nodes();

    rig_beat(0, 2);
    witness_show(rig.nodes[0].registers, rig_address(1), &marks);
    assert_int_equal(marks.size, 0);
    witness_show(rig.nodes[0].registers, rig_address(2), &marks);
    assert_int_equal(marks.size, MARK_SLOT_BYTES);
}

static void test_the_marks_in_a_call_are_no_reply(void **state)
{
    SCOPED(buffer) marks = {0};

    (void)state;
    rig_start(3, 3, 3);
    witness_show(rig.nodes[1].registers, rig_address(0), &marks);
    assert_int_equal(marks.size, MARK_SLOT_BYTES);
    rig.without_heartbeats = true;
    rig_restart_nodes();

    witness_hear_call(rig.nodes[0].registers, buffer_slice(&marks));
    assert_int_equal(read_from(1, 0, "key"), ERR_UNAVAILABLE);
}

static void test_only_marks_beyond_a_run_or_off_its_branch_accuse(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    struct mark first[] = {mark_of(0), mark_of(1), mark_of(2)};
    rig_restart_nodes();
    rig_put(0, "key", "value");
    rig_level();
    for (size_t i = 0; i < COUNT_OF(first); i++)
        assert_false(store_compare(rig.stores[i], &first[i], "a test"));

    first[0].count += 1000;
    first[1].run++;
    first[2].store++;
    for (size_t i = 0; i < COUNT_OF(first); i++) {
        assert_true(first[i].count < mark_of(i).count);
        assert_true(store_compare(rig.stores[i], &first[i], "a test"));
    }
}

static void test_a_mark_from_before_the_runs_that_are_remembered_passes(void **state)
{
    (void)state;
    rig_start(1, 1, 1);
    struct mark oldest = mark_of(0);
    for (size_t i = 0; i < RUNS_MAX; i++)
        assert_ok(runs_begin(rig.stores[0], &rig.err));
    rig_restart_nodes();

    assert_false(store_compare(rig.stores[0], &oldest, "a test"));
    oldest.count = mark_of(0).count;
    assert_true(store_compare(rig.stores[0], &oldest, "a test"));
}

/* They could bring back a record whose tombstone has been dropped since. */
static void test_a_store_keeps_its_rows_under_a_new_id_until_it_joins(void **state)
{
    const struct catalog_copy copy = {.root = SLICE("a catalog")};
    const uint32_t new_id = 9;

    (void)state;
    rig_start(1, 3, 3);
    rig_put(0, "key", "value");
    rig_level();
    struct partition_map *renewed = rig_draft_map(), *joining = rig_draft_map();
    assert_ok(store_take_id(rig.stores[0], new_id, renewed, &rig.err));
    assert_ok(store_install_catalog(rig.stores[0], new_id, renewed, &copy, &rig.err));
    assert_true(rig_row(0, "key").record.exists);

    joining->revision++;
    joining->move_id++;
    for (uint32_t i = 0; i < joining->count; i++)
        joining->partitions[i].next = (struct replica_set){1, {{new_id, 1}}};
    assert_ok(store_install_catalog(rig.stores[0], new_id, joining, &copy, &rig.err));
    assert_false(rig_row(0, "key").record.exists);
}

static void test_a_damaged_slot_spoils_no_other(void **state)
{
    const struct mark largest = {UINT64_MAX, UINT32_MAX - 1, UINT32_MAX, UINT64_MAX, UINT64_MAX};
    SCOPED(buffer) slots = {0};
    struct mark mark;

    (void)state;
    for (size_t at = 0; at < MARK_SLOT_BYTES; at++) {
        slots.size = 0;
        mark_put(&slots, &(struct mark){0});
        mark_put(&slots, &largest);
        bool is_padding = at > slots.data[0];
        slots.data[at] ^= 0x80;
        struct slice rest = buffer_slice(&slots);
        assert_true(!is_padding || mark_take(&rest, &mark));
        assert_true(mark_take(&rest, &mark));
        assert_memory_equal(&mark, &largest, sizeof mark);
        assert_false(mark_take(&rest, &mark));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_store_votes_only_once_a_majority_of_the_partition_has_replied),
        RIG_TEST(test_a_store_waits_for_all_before_a_majority_will_do),
        RIG_TEST(test_a_call_finds_out_a_machine_that_was_resumed),
        RIG_TEST(test_a_resumed_machine_takes_back_the_vote_of_its_own_store),
        RIG_TEST(test_a_node_shows_its_marks_with_the_writes_that_it_coordinates),
        RIG_TEST(test_a_node_shows_no_mark_to_a_witness_that_it_has_not_heard),
        RIG_TEST(test_the_marks_in_a_call_are_no_reply),
        RIG_TEST(test_only_marks_beyond_a_run_or_off_its_branch_accuse),
        RIG_TEST(test_a_mark_from_before_the_runs_that_are_remembered_passes),
        RIG_TEST(test_a_store_keeps_its_rows_under_a_new_id_until_it_joins),
        cmocka_unit_test(test_a_damaged_slot_spoils_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
