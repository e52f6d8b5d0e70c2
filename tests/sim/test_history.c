/* test_history.c - the checker against trying every order, on small random histories. */
#include "tests/sim/history.h"
#include "tests/unit/unit.h"

#define CALLS 7
#define ROUNDS 20000

static uint32_t below(uint32_t bound)
{
    static uint64_t state = 1;

    state = state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(state >> 33) % bound;
}

static bool is_binding(const struct call *call)
{
    return call->outcome == OUTCOME_DONE || call->outcome == OUTCOME_REFUSED;
}

static bool agrees(const struct call *call, uint32_t value)
{
    bool allowed = !call->conditional || call->expected == value || (call->value == 0 && value == 0);

    if (call->verb == VERB_WRITE)
        return call->outcome == OUTCOME_REFUSED ? !allowed : allowed;
    return call->verb == VERB_EXISTS ? value != 0 : value == call->value;
}

/* NOLINTNEXTLINE(misc-no-recursion): each level takes a call */
static bool some_order_works(const struct call *calls, unsigned left, uint32_t value)
{
    uint64_t first_end = UINT64_MAX;

    for (unsigned i = 0; i < CALLS; i++)
        if (left >> i & 1 && is_binding(&calls[i]))
            first_end = MIN(first_end, calls[i].ended);
    for (unsigned i = 0; first_end != UINT64_MAX && i < CALLS; i++) {
        const struct call *call = &calls[i];
        bool writes = call->verb == VERB_WRITE && call->outcome != OUTCOME_REFUSED;

        if (left >> i & 1 && call->outcome != OUTCOME_FAILED && call->began < first_end &&
            agrees(call, value) && some_order_works(calls, left & ~(1U << i), writes ? call->value : value))
            return true;
    }
    return first_end == UINT64_MAX;
}

static struct call random_call(uint32_t index)
{
    struct call call = {.began = 4 * index + 2 * below(3), .outcome = OUTCOME_DONE};

    call.ended = call.began + 1 + 2ULL * below(8);
    if (index > 1 && below(3) == 0) {
        call.verb = below(4) == 0 ? VERB_EXISTS : VERB_READ;
        call.value = below(index + 1);
        return call;
    }
    call.verb = VERB_WRITE;
    call.value = below(4) == 0 ? 0 : index + 1;
    call.conditional = below(3) == 0;
    call.expected = below(index + 1);
    if (below(2) == 0)
        call.outcome = below(2) == 0 ? OUTCOME_UNKNOWN : call.conditional ? OUTCOME_REFUSED : OUTCOME_FAILED;
    return call;
}

static void it_agrees_with_trying_every_order(void **state)
{
    unsigned linearizable = 0;

    (void)state;
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct call calls[CALLS], *pointers[CALLS];
        struct history history = {{pointers, CALLS, CALLS}};
        SCOPED(buffer) why = {0};

        for (uint32_t i = 0; i < CALLS; i++) {
            calls[i] = random_call(i);
            pointers[i] = &calls[i];
        }
        bool expected = some_order_works(calls, (1U << CALLS) - 1, 0);
        if (history_is_linearizable(&history, &why) != expected)
            fail_msg("round %u: the history is %slinearizable", round, expected ? "" : "not ");
        linearizable += expected;
    }
    assert_in_range(linearizable, ROUNDS / 10, ROUNDS * 9 / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_agrees_with_trying_every_order)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
