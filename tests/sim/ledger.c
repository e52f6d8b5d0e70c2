#include "tests/sim/ledger.h"

#include "tests/sim/node.h"

struct ledger ledger;

void ledger_add_keys(size_t main_key_count)
{
    static const char *const names[MAIN_KEYS_MAX] = {"a",   "b/1", "c",   "d/1", "d/2", "e",
                                                     "f/1", "g",   "h/1", "h/2", "i",   "j"};

    for (size_t i = 0; i < main_key_count; i++)
        ledger.keys[ledger.key_count++].name = slice_from(names[i]);
    for (size_t i = 0; ledger.sharing && i < SPARE_KEYS; i++)
        ledger.keys[ledger.key_count++] = (struct key){.spare = true, .name = slice_from(names[i])};
}

struct key *ledger_any_key(void)
{
    return &ledger.keys[dice_below(ledger.key_count)];
}

struct key *ledger_find(uint64_t bucket, struct slice name)
{
    for (struct key *key = ledger.keys; key < ledger.keys + ledger.key_count; key++)
        if (key->spare == (bucket != ledger.bucket_id) && slice_equal(key->name, name))
            return key;
    world_fail("a key is invented: '%.*s'", SLICE_ARGS(name));
}

struct slice key_bucket(const struct key *key)
{
    return key->spare ? SPARE_BUCKET : LEDGER_BUCKET;
}

bool key_is_versioned(const struct key *key)
{
    return ledger.versioned && !key->spare;
}

static void tell(const struct key *key, const struct call *call)
{
    SCOPED(buffer) text = {0};

    if (!world.verbose)
        return;
    call_describe(call, &text);
    world_note("%.*s '%.*s': %s", SLICE_ARGS(key_bucket(key)), SLICE_ARGS(key->name), buffer_string(&text));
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

void ledger_enter_read(struct key *key, enum verb verb, uint32_t value, uint64_t began)
{
    ledger_end(key, ledger_begin(key, (struct call){.verb = verb, .value = value, .began = began}),
               OUTCOME_DONE);
}

/* A write that races the deletion of its bucket may be seen, and then go with the bucket or stay. Either way
 * it may fail, since it waits for that outcome after its round. */
static void let_failed_writes_vanish(struct key *key)
{
    for (size_t i = 0, count = key->history.calls.count; i < count; i++) {
        struct call *call = key->history.calls.items[i];

        if (call->verb != VERB_WRITE || call->value == 0 || call->outcome == OUTCOME_DONE ||
            call->outcome == OUTCOME_REFUSED)
            continue;
        call->outcome = OUTCOME_UNKNOWN;
        ledger_begin(
            key, (struct call){
                     .verb = VERB_WRITE, .conditional = true, .expected = call->value, .began = call->began});
    }
}

void ledger_check(void)
{
    for (struct key *key = ledger.keys; key < ledger.keys + ledger.key_count; key++) {
        SCOPED(buffer) why = {0};

        for (size_t i = 0; i < key->history.calls.count; i++)
            ledger.outcomes[key->history.calls.items[i]->outcome]++;
        if (key->spare && !ledger.disastrous)
            let_failed_writes_vanish(key);
        if (!history_is_linearizable(&key->history, &why))
            world_fail("not linearizable: at '%.*s', %s", SLICE_ARGS(key->name), buffer_string(&why));
    }
}
