#include "tests/sim/ledger.h"

#include "tests/sim/node.h"

struct ledger ledger;

void ledger_init(size_t key_count, bool versioned)
{
    static const char *const names[LEDGER_KEYS_MAX] = {"a",   "b/1", "c",   "d/1", "d/2", "e",
                                                       "f/1", "g",   "h/1", "h/2", "i",   "j"};

    ledger.key_count = key_count;
    ledger.versioned = versioned;
    for (size_t i = 0; i < key_count; i++)
        ledger.keys[i].name = slice_from(names[i]);
}

struct key *ledger_find(struct slice name)
{
    for (size_t i = 0; i < ledger.key_count; i++)
        if (slice_equal(ledger.keys[i].name, name))
            return &ledger.keys[i];
    world_fail("a listing invents a key: '%.*s'", SLICE_ARGS(name));
}

static void tell(const struct key *key, const struct call *call)
{
    SCOPED(buffer) text = {0};

    if (!world.verbose)
        return;
    call_describe(call, &text);
    world_note("'%.*s': %s", SLICE_ARGS(key->name), buffer_string(&text));
}

struct call *ledger_begin(struct key *key, struct call call)
{
    struct call *kept = ARENA_NEW(&ledger.arena, struct call);

    *kept = call;
    if (kept->began == 0)
        kept->began = ++ledger.stamps;
    *VECTOR_PUSH(&key->history.calls) = kept;
    if (kept->verb == VERB_WRITE)
        tell(key, kept);
    return kept;
}

void ledger_end(const struct key *key, struct call *call, enum outcome outcome)
{
    call->outcome = outcome;
    call->ended = ++ledger.stamps;
    world_trace((uint64_t)call->value << 8 | outcome);
    tell(key, call);
}

void ledger_check(void)
{
    for (const struct key *key = ledger.keys; key < ledger.keys + ledger.key_count; key++) {
        SCOPED(buffer) why = {0};

        if (!history_is_linearizable(&key->history, &why))
            world_fail("not linearizable: at '%.*s', %s", SLICE_ARGS(key->name), buffer_string(&why));
        for (size_t i = 0; i < key->history.calls.count; i++)
            ledger.outcomes[key->history.calls.items[i]->outcome]++;
    }
}

uint32_t value_new(void)
{
    if (++ledger.values == SIZE_CLASS_BYTES)
        world_fail("the workload has run out of values");
    return ledger.values;
}

uint32_t value_of_size(uint64_t size)
{
    return (uint32_t)(size % SIZE_CLASS_BYTES);
}

uint64_t value_size(uint32_t value)
{
    return DICE_PICK(uint64_t, 0, 0, 0, 0, 1, 2) * SIZE_CLASS_BYTES + value;
}

uint8_t value_byte(uint64_t size, uint64_t offset)
{
    return (uint8_t)((size * 2654435761U + offset * (size | 1)) >> 7);
}
