/* test_pins.c - for how long a pin holds back reclaim. The drive's rig lends its peers and its clock. */
#include <stdlib.h>

#include "server/blob/read_pins.h"
#include "tests/unit/drive/rig.h"

static bool is_pinned(struct rig *rig, const struct blob_owner *owner)
{
    SCOPED(buffer) head = {0};
    SCOPED(buffer) reply = {0};
    bool pinned = false;
    struct error err;

    pin_question_encode(owner, 0, &head);
    assert_int_equal(rig_call(rig, READ_PINS_ASK, &head, &reply), 0);
    assert_int_equal(pin_answers_parse(buffer_slice(&reply), &pinned, 1, &err), 0);
    return pinned;
}

static void a_read_holds_its_key_for_a_day_and_a_write_until_it_ends(void **state)
{
    struct rig *rig = *state;
    struct pins *pins = pins_new(rig->peers);
    struct blob_owner key = {.bucket = 3, .key = SLICE("key")};
    struct blob_owner writes = {.bucket = WRITES_PIN_BUCKET, .key = WRITES_PIN_KEY};
    struct read_pin *reading = pins_take(pins, key.bucket, key.key);
    struct read_pin *writing = pins_take(pins, writes.bucket, writes.key);

    faults.clock_ahead_ms = 23 * HOUR_MS;
    assert_true(is_pinned(rig, &key));
    faults.clock_ahead_ms = DAY_MS;
    assert_false(is_pinned(rig, &key));
    assert_true(is_pinned(rig, &writes));
    read_pin_drop(reading);
    read_pin_drop(writing);
    assert_false(is_pinned(rig, &writes));
    free(pins);
}

int main(void)
{
    const struct CMUnitTest tests[] = {RIG_TEST(a_read_holds_its_key_for_a_day_and_a_write_until_it_ends)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
