/* Reading many keys at once gives what reading each would. */
#include "tests/unit/metadata/rig.h"

#define KEYS 40

static struct record_key keys[KEYS];
static struct record records[KEYS];

static const char *name_of(size_t key)
{
    return arena_printf(&rig.arena, "key%02zu", key);
}

/* The last key stays absent. */
static void put_all(const char *value)
{
    for (size_t i = 0; i < KEYS; i++) {
        keys[i] = rig_key(name_of(i));
        if (i < KEYS - 1)
            rig_put(0, name_of(i), value);
    }
}

static int read_many(size_t bytes_max)
{
    struct register_caller caller = rig_caller(0);

    return register_read_many(&caller, keys, KEYS, 0, bytes_max, &rig.arena, records, &rig.err);
}

static void assert_all_are(const char *value)
{
    assert_int_equal(read_many(MIB), KEYS);
    for (size_t i = 0; i < KEYS - 1; i++)
        assert_true(slice_is(records[i].value, value));
    assert_false(records[KEYS - 1].exists);
}

static void test_stores_that_lag_or_hang_are_outvoted(void **state)
{
    (void)state;
    rig_start(3, 3, 3);
    put_all("old");
    rig_level();
    assert_all_are("old");
    rig.faults[0].deaf = true;
    put_all("new");
    assert_all_are("new");
    rig.faults[0].deaf = false;
    rig.faults[1].frozen = true;
    assert_all_are("new");
    rig.faults[1].frozen = false;
}

static void test_a_minority_gives_no_answer(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    put_all("value");
    rig.faults[1].down = rig.faults[2].down = true;
    assert_int_equal(read_many(MIB), ERR_UNAVAILABLE);
}

static void test_a_row_that_one_store_has_is_settled_before_it_is_shown(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    put_all("old");
    rig_level();
    rig.faults[1].deaf = rig.faults[2].deaf = true;
    assert_int_equal(rig_try_put(0, keys[0].name, "new", &rig.err), ERR_UNKNOWN_OUTCOME);
    rig.faults[2].down = true;
    rig.faults[1].deaf = false;
    assert_int_equal(read_many(MIB), KEYS);
    rig.faults[0].down = true;
    rig.faults[2].down = rig.faults[2].deaf = false;
    assert_true(slice_is(records[0].value, rig_get(0, name_of(0))));
}

static void test_a_damaged_row_has_no_vote(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    put_all("value");
    rig_level();
    rig_damage_row(name_of(3));
    assert_all_are("value");
}

static void test_it_stops_at_the_bytes_that_it_may_take(void **state)
{
    (void)state;
    rig_start(1, 3, 3);
    put_all(arena_printf(&rig.arena, "%1000s", ""));
    rig_level();
    assert_in_range(read_many(10 * KIB), 1, 20);
    assert_int_equal(read_many(1), 1);
    assert_int_equal(records[0].value.size, 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_stores_that_lag_or_hang_are_outvoted),
        RIG_TEST(test_a_minority_gives_no_answer),
        RIG_TEST(test_a_row_that_one_store_has_is_settled_before_it_is_shown),
        RIG_TEST(test_a_damaged_row_has_no_vote),
        RIG_TEST(test_it_stops_at_the_bytes_that_it_may_take),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
