/* Reads and changes of single records, under races and faults. */
#include <stdio.h>

#include "tarn/base/bytes.h"
#include "tarn/base/clock.h"
#include "tests/unit/metadata/rig.h"

#define RACERS 16
#define INCREMENTS 25
#define RACES 20

static int apply(size_t node, const char *name, struct change change, struct arena *arena, void **outcome,
                 struct error *err)
{
    struct register_caller caller = rig_caller(node);
    struct record_key key = rig_key(name);

    return register_change(&caller, &key, &change, arena, outcome, err);
}

static uint64_t number_in(const struct record *record)
{
    return record->exists ? load_le64(record->value.data) : 0;
}

/* The outcome is the new number. */
static int increment(struct round *round, void *argument, struct error *err)
{
    uint8_t *number = arena_zeroed(round->arena, 1, 8);

    (void)argument, (void)err;
    store_le64(number, number_in(&round->current) + 1);
    round->next = (struct record){.exists = true, .value = slice_of(number, 8)};
    round->outcome = number;
    return ROUND_WRITE;
}

static int create_only(struct round *round, void *argument, struct error *err)
{
    if (round->current.exists)
        return error_set_reason(err, ERR_PRECONDITION, 42, "it exists");
    round->next = (struct record){.exists = true, .value = slice_from(argument)};
    return ROUND_WRITE;
}

static int keep(struct round *round, void *argument, struct error *err)
{
    (void)round, (void)argument, (void)err;
    return ROUND_KEEP;
}

static int read_number(size_t node, uint64_t *out, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct register_caller caller = rig_caller(node);
    struct record_key key = rig_key("counter");
    struct record record;
    int status = register_read(&caller, &key, 0, &arena, &record, err);

    *out = status == 0 ? number_in(&record) : 0;
    return status;
}

static void test_a_change_shows_through_every_node(void **state)
{
    (void)state;
    rig_start(4, 4, 3);
    for (size_t writer = 0; writer < 4; writer++) {
        const char *value = arena_printf(&rig.arena, "from %zu", writer);

        rig_put(writer, "key", value);
        for (size_t reader = 0; reader < 4; reader++)
            assert_string_equal(rig_get(reader, "key"), value);
    }
    rig_put(0, "key", NULL);
    for (size_t reader = 0; reader < 4; reader++)
        assert_null(rig_get(reader, "key"));
}

static void test_a_read_that_agrees_moves_the_row_once_and_writes_nothing(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    rig_put(0, "key", "value");
    rig_level();
    unsigned rows = rig.rows_sent, prepares = rig.served[METHOD_PREPARE];
    assert_string_equal(rig_get(1, "key"), "value");
    assert_int_equal(rig.rows_sent, rows + 1);
    assert_int_equal(rig.served[METHOD_PREPARE], prepares);
}

/* ---- A counter under contention ---- */

static struct counter_race {
    atomic_uint outcomes[RACERS * INCREMENTS + 1];
    atomic_uint applied, unknown, failed, went_back;
    _Atomic uint64_t highest_seen;
} race;

static void note_seen(uint64_t number)
{
    uint64_t highest = race.highest_seen;

    while (number > highest && !atomic_compare_exchange_weak(&race.highest_seen, &highest, number))
        continue;
}

static void count_and_read(size_t index)
{
    for (size_t i = 0; i < INCREMENTS; i++) {
        SCOPED(arena) arena = {0};
        struct error err;
        void *outcome;
        uint64_t before = race.highest_seen, number;
        int status = apply(index % rig.node_count, "counter", (struct change){.apply = increment}, &arena,
                           &outcome, &err);

        race.applied += status == 0;
        race.unknown += status == ERR_UNKNOWN_OUTCOME;
        race.failed += status < 0 && status != ERR_UNKNOWN_OUTCOME;
        if (status == 0) {
            number = load_le64(outcome);
            race.outcomes[MIN(number, (uint64_t)RACERS * INCREMENTS)]++;
            race.went_back += number <= before;
            note_seen(number);
        }
        before = race.highest_seen;
        if (read_number((index + i) % rig.node_count, &number, &err) == 0) {
            race.went_back += number < before;
            note_seen(number);
        }
    }
}

static void run_counter_race(unsigned loss_percent)
{
    uint64_t total;

    memset(&race, 0, sizeof race);
    for (size_t i = 0; i < rig.store_count; i++)
        rig.faults[i].loss_percent = loss_percent;
    rig_run_threads(RACERS, count_and_read);
    for (size_t i = 0; i < rig.store_count; i++)
        rig.faults[i].loss_percent = 0;
    print_message("%u applied, %u unknown, %u failed\n", race.applied, race.unknown, race.failed);
    assert_ok(read_number(0, &total, &rig.err));
    assert_in_range(total, race.applied, race.applied + race.unknown);
    assert_true(race.applied > RACERS * INCREMENTS * 9 / 10);
    assert_int_equal(race.went_back, 0);
    for (size_t i = 0; i < COUNT_OF(race.outcomes); i++)
        assert_true(race.outcomes[i] <= 1);
}

static void test_racing_increments_apply_once_each(void **state)
{
    (void)state;
    rig_start(4, 4, 3);
    run_counter_race(0);
    assert_int_equal(race.failed, 0);
}

static void test_increments_apply_once_though_messages_are_lost_and_clocks_differ(void **state)
{
    (void)state;
    rig_start(4, 4, 3);
    registers_observe(rig.nodes[2].registers, (uint64_t)(clock_wall_us() + 10 * MINUTE_MS * 1000));
    run_counter_race(8);
}

static void test_increments_apply_once_on_five_local_stores(void **state)
{
    (void)state;
    rig_start(1, 5, 5);
    run_counter_race(8);
}

/* ---- Create-only ---- */

static struct {
    atomic_uint winners[RACES], losers[RACES];
    atomic_size_t winner[RACES];
} creation;

static void create_all(size_t index)
{
    for (size_t i = 0; i < RACES; i++) {
        SCOPED(arena) arena = {0};
        struct change change = {.apply = create_only, .argument = arena_printf(&arena, "%zu", index)};
        struct error err;
        int status =
            apply(index % rig.node_count, arena_printf(&arena, "%zu", i), change, &arena, NULL, &err);

        creation.winners[i] += status == 0;
        creation.losers[i] += status == ERR_PRECONDITION && err.reason == 42;
        if (status == 0)
            creation.winner[i] = index;
    }
}

static void test_racing_creations_have_one_winner(void **state)
{
    (void)state;
    rig_start(4, 4, 3);
    rig_run_threads(RACERS, create_all);
    for (size_t i = 0; i < RACES; i++) {
        assert_int_equal(creation.winners[i], 1);
        assert_int_equal(creation.losers[i], RACERS - 1);
        assert_string_equal(rig_get(i % 4, arena_printf(&rig.arena, "%zu", i)),
                            arena_printf(&rig.arena, "%zu", (size_t)creation.winner[i]));
    }
}

/* ---- Doubt ---- */

static void test_a_write_whose_replies_were_lost_reports_its_own_success(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    for (size_t i = 0; i < 3; i++)
        rig.faults[i].mute_accepts = 1;
    assert_ok(apply(0, "key", (struct change){.apply = create_only, .argument = "mine"}, &rig.arena, NULL,
                    &rig.err));
    assert_string_equal(rig_get(0, "key"), "mine");
}

/* An answer that comes very late, as on a busy machine, is asked about all the same. */
static void test_a_store_that_has_answered_late_is_not_asked_whether_it_has_the_row(void **state)
{
    int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS;

    (void)state;
    rig_start(3, 3, 3);
    do {
        assert_true(clock_monotonic_ms() < deadline_ms);
        rig_level();
        rig.served[METHOD_INSPECT] = 0;
        rig.faults[2].frozen = true;
        rig_put(0, "key", "value");
        rig.faults[2].frozen = false;
        clock_sleep_us(100000);
        registers_replay_hints(rig.nodes[0].registers);
    } while (rig.served[METHOD_INSPECT] > 0);
}

static void test_without_a_quorum_a_change_fails_or_admits_doubt(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    rig_put(0, "key", "old");
    rig_level();
    rig.faults[1].down = rig.faults[2].down = true;
    assert_int_equal(rig_try_put(0, SLICE("key"), "refused", &rig.err), ERR_UNAVAILABLE);
    rig.faults[1].down = rig.faults[2].down = false;
    assert_string_equal(rig_get(0, "key"), "old");

    rig.faults[1].deaf = rig.faults[2].deaf = true;
    assert_int_equal(rig_try_put(0, SLICE("key"), "doubtful", &rig.err), ERR_UNKNOWN_OUTCOME);
}

/* Leaves "doubtful" on the first store alone. */
static void write_to_a_minority(const char *name)
{
    rig.faults[1].deaf = rig.faults[2].deaf = true;
    assert_int_equal(rig_try_put(0, slice_from(name), "doubtful", &rig.err), ERR_UNKNOWN_OUTCOME);
    rig.faults[1].deaf = rig.faults[2].deaf = false;
}

static void test_what_a_read_or_a_refusal_has_shown_stays(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    write_to_a_minority("read");
    write_to_a_minority("refused");
    rig.faults[2].down = true;
    assert_string_equal(rig_get(0, "read"), "doubtful");
    assert_int_equal(apply(0, "refused", (struct change){.apply = create_only, .argument = ""}, &rig.arena,
                           NULL, &rig.err),
                     ERR_PRECONDITION);
    rig.faults[0].down = true;
    rig.faults[2].down = false;
    assert_string_equal(rig_get(0, "read"), "doubtful");
    assert_string_equal(rig_get(0, "refused"), "doubtful");
}

static void test_a_full_round_buries_a_doubtful_write(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    write_to_a_minority("key");
    rig.faults[0].down = true;
    uint64_t barrier_us = registers_now_us(rig.nodes[0].registers) + 1000000;
    assert_ok(apply(0, "key",
                    (struct change){.apply = keep, .full_round = true, .ballot_after_us = barrier_us},
                    &rig.arena, NULL, &rig.err));
    assert_true(rig_row(1, "key").ballot.time_us > barrier_us);
    rig.faults[0].down = false;
    rig.faults[1].down = true;
    assert_null(rig_get(0, "key"));
}

/* Between the caller's attempts, another node deletes what it wrote, and the tombstone is dropped. */
static int delete_and_forget(struct register_caller *caller, struct error *err)
{
    (void)caller, (void)err;
    while (rig.faults[0].mute_accepts > 0 || rig.faults[1].mute_accepts > 0 || rig.faults[2].mute_accepts > 0)
        clock_sleep_us(1000);
    assert_non_null(rig_get(1, "key"));
    rig_put(1, "key", NULL);
    rig_level();
    assert_int_equal(registers_drop_tombstones(rig.nodes[1].registers, 0), 1);
    return 0;
}

static void test_a_retry_after_a_dropped_tombstone_does_not_apply_again(void **state)
{
    struct record_key key = rig_key("key");

    (void)state;
    rig_start(3, 3, 3);
    struct register_caller caller = rig_caller(0);
    caller.refresh = delete_and_forget;
    rig.lost_reply_code = ERR_STALE;
    for (size_t i = 0; i < 3; i++)
        rig.faults[i].mute_accepts = 1;
    assert_int_equal(
        register_change(&caller, &key, &(struct change){.apply = increment}, &rig.arena, NULL, &rig.err),
        ERR_UNKNOWN_OUTCOME);
    assert_null(rig_get(2, "key"));
}

/* ---- Nodes that are away ---- */

static void test_a_frozen_node_is_worked_around(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    rig.faults[1].frozen = true;
    for (size_t i = 0; i < 12; i++) {
        const char *name = arena_printf(&rig.arena, "%zu", i);

        rig_put(0, name, name);
        assert_string_equal(rig_get(2, name), name);
    }
}

static void test_promises_and_rows_survive_a_restart(void **state)
{
    SCOPED(buffer) key = {0};

    (void)state;
    rig_start(1, 1, 1);
    rig_put(0, "key", "before");
    struct row early = rig_row(0, "key");
    early.ballot = registers_new_ballot(rig.nodes[0].registers, 0);
    row_encode(&early, &rig.arena);
    assert_ok(apply(0, "key", (struct change){.apply = keep}, &rig.arena, NULL, &rig.err));
    rig_restart_nodes();

    row_key_add(&key, (struct record_key[]){rig_key("key")});
    struct exchange late = {.store = rig.stores[0],
                            .arena = &rig.arena,
                            .request = {.store = 1, .key = buffer_slice(&key), .row = early.encoded}};
    assert_ok(acceptor_serve(METHOD_ACCEPT, &late, &rig.err));
    assert_true(late.reply.flags & MESSAGE_REFUSED);
    assert_string_equal(rig_get(0, "key"), "before");
    rig_put(0, "key", "after");
    assert_string_equal(rig_get(0, "key"), "after");
}

/* ---- Changes that read ---- */

static atomic_uint nested_failures, nested_arrivals;

static int read_other(struct round *round, void *argument, struct error *err)
{
    struct record_key other = rig_key(argument);

    nested_arrivals++;
    while (nested_arrivals < 2)
        clock_sleep_us(1000);
    return register_read(round->caller, &other, 0, round->arena, &round->next, err) < 0 ? err->code
                                                                                        : ROUND_WRITE;
}

static void copy_crosswise(size_t index)
{
    SCOPED(arena) arena = {0};
    struct change change = {.apply = read_other, .argument = index ? "a" : "b"};
    struct error err;

    nested_failures += apply(0, index ? "b" : "a", change, &arena, NULL, &err) < 0;
}

/* Each holds its own key, and its read of the other needs a round. */
static void test_changes_may_read_each_others_records(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    write_to_a_minority("a");
    write_to_a_minority("b");
    rig.faults[2].down = true;
    rig_run_threads(2, copy_crosswise);
    assert_int_equal(nested_failures, 0);
    assert_string_equal(rig_get(0, "a"), "doubtful");
}

/* ---- The catalog ---- */

static int deny(struct register_caller *caller, struct error *err)
{
    (void)caller;
    return error_set(err, ERR_DENIED, "the key was revoked");
}

static void test_an_old_catalog_is_refreshed_and_may_refuse(void **state)
{
    struct record_key key = rig_key("key");

    (void)state;
    rig_start(3, 3, 3);
    struct register_caller old = rig_caller(0), revoked = rig_caller(1);
    revoked.refresh = deny;
    rig_publish_map(rig_draft_map());
    assert_ok(register_confirm_revision(&old, &rig.err));
    assert_ptr_equal(old.map, rig.map);
    assert_int_equal(
        register_change(&revoked, &key, &(struct change){.apply = increment}, &rig.arena, NULL, &rig.err),
        ERR_DENIED);
    assert_null(rig_get(2, "key"));
}

static void place_all(struct replica_set current, struct replica_set next)
{
    struct partition_map *map = rig_draft_map();

    for (size_t i = 0; i < map->count; i++)
        map->partitions[i] = (struct partition){.current = current, .next = next};
    rig_publish_map(map);
}

static void test_a_moving_partition_needs_both_majorities_and_joiners_start_empty(void **state)
{
    (void)state;
    rig_start(1, 6, 3);
    struct replica_set first = {3, {rig_address(0), rig_address(1), rig_address(2)}};
    struct replica_set second = {3, {rig_address(3), rig_address(4), rig_address(5)}};
    place_all(first, (struct replica_set){0});
    rig_put(0, "key", "moved");

    place_all(first, second);
    rig.faults[3].down = rig.faults[4].down = true;
    assert_int_equal(rig_try_put(0, SLICE("key"), "refused", &rig.err), ERR_UNAVAILABLE);
    rig.faults[3].down = rig.faults[4].down = false;
    assert_ok(
        apply(0, "key", (struct change){.apply = keep, .full_round = true}, &rig.arena, NULL, &rig.err));
    rig_level();
    place_all(second, (struct replica_set){0});
    assert_string_equal(rig_get(0, "key"), "moved");

    assert_int_equal(rig_count_keys(0, KV_ROWS_AND_SHELF), 1);
    place_all(second, first);
    assert_int_equal(rig_count_keys(0, KV_ROWS_AND_SHELF), 0);
    assert_string_equal(rig_get(0, "key"), "moved");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_a_change_shows_through_every_node),
        RIG_TEST(test_a_read_that_agrees_moves_the_row_once_and_writes_nothing),
        RIG_TEST(test_racing_increments_apply_once_each),
        RIG_TEST(test_increments_apply_once_though_messages_are_lost_and_clocks_differ),
        RIG_TEST(test_increments_apply_once_on_five_local_stores),
        RIG_TEST(test_racing_creations_have_one_winner),
        RIG_TEST(test_a_write_whose_replies_were_lost_reports_its_own_success),
        RIG_TEST(test_a_store_that_has_answered_late_is_not_asked_whether_it_has_the_row),
        RIG_TEST(test_without_a_quorum_a_change_fails_or_admits_doubt),
        RIG_TEST(test_what_a_read_or_a_refusal_has_shown_stays),
        RIG_TEST(test_a_full_round_buries_a_doubtful_write),
        RIG_TEST(test_a_retry_after_a_dropped_tombstone_does_not_apply_again),
        RIG_TEST(test_a_frozen_node_is_worked_around),
        RIG_TEST(test_promises_and_rows_survive_a_restart),
        RIG_TEST(test_changes_may_read_each_others_records),
        RIG_TEST(test_an_old_catalog_is_refreshed_and_may_refuse),
        RIG_TEST(test_a_moving_partition_needs_both_majorities_and_joiners_start_empty),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
