/* hints.c - catches up the stores that missed an accept. A hint only names a store and a key. Losing one
 * costs redundancy until the key is next read or written, but never correctness. */
#include <stdlib.h>

#include "metadata/paxos/housekeeping.h"
#include "metadata/store/store_private.h"
#include "tarn/base/bytes.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/housekeeping.h"

#define DOUBT_BYTES_MAX (16 * MIB)
#define STORE_ID_BYTES 4

/* ---- From doubts to hints ---- */

void hints_doubt(struct housekeeping *housekeeping, struct store_address address, struct slice key,
                 struct ballot ballot)
{
    LOCK_SCOPE(&housekeeping->doubts_lock);
    struct doubts *doubts = &housekeeping->fresh;

    if (doubts->bytes > DOUBT_BYTES_MAX) {
        doubts->lost++;
        return;
    }
    *VECTOR_PUSH(&doubts->list) = (struct doubt){address, arena_copy(&doubts->arena, key), ballot};
    doubts->bytes += sizeof(struct doubt) + key.size;
}

void hints_hear_accept(void *context, struct slice head)
{
    struct housekeeping *housekeeping = context;
    SCOPED(arena) arena = {0};
    struct message reply;
    struct error damage;

    if (schema_decode(&message_schema, head, &arena, &reply, &damage) < 0 ||
        (reply.flags & MESSAGE_REFUSED) || reply.items.count > 0)
        return;

    LOCK_SCOPE(&housekeeping->doubts_lock);
    if (housekeeping->fresh.bytes > DOUBT_BYTES_MAX)
        return;
    *VECTOR_PUSH(&housekeeping->fresh.confirmations) = (struct confirmation){reply.known, reply.store};
    housekeeping->fresh.bytes += sizeof(struct confirmation);
}

static int compare_confirmations(const void *a, const void *b)
{
    const struct confirmation *first = a, *second = b;
    int order = ballot_compare(first->ballot, second->ballot);

    return order != 0 ? order : (first->store > second->store) - (first->store < second->store);
}

/* A ballot belongs to one round, and so to one key. */
static void drop_confirmed(struct doubts *doubts, const struct doubts *heard)
{
    size_t kept = 0;

    if (heard->confirmations.count == 0)
        return;
    qsort(heard->confirmations.items, heard->confirmations.count, sizeof(struct confirmation),
          compare_confirmations);
    for (size_t i = 0; i < doubts->list.count; i++) {
        struct confirmation wanted = {doubts->list.items[i].ballot, doubts->list.items[i].address.store};

        if (!bsearch(&wanted, heard->confirmations.items, heard->confirmations.count, sizeof wanted,
                     compare_confirmations))
            doubts->list.items[kept++] = doubts->list.items[i];
    }
    doubts->list.count = kept;
}

static void doubts_release(struct doubts *doubts)
{
    arena_release(&doubts->arena);
    free(doubts->list.items);
    free(doubts->confirmations.items);
}

static void keep_hint(struct housekeeping *housekeeping, const struct doubt *doubt)
{
    SCOPED(buffer) hint = {0};
    struct error err;

    store_be32(buffer_extend(&hint, STORE_ID_BYTES), doubt->address.store);
    buffer_add(&hint, doubt->key);
    for (size_t i = 0; i < housekeeping->registers->store_count; i++) {
        struct store *store = housekeeping->registers->stores[i].store;

        if (store_is_prompt(store) &&
            store_put_note(store, NOTES_HINTS, buffer_slice(&hint), SLICE(""), false, &err) == 0) {
            housekeeping->hint_passes[i].due_ms = 0;
            housekeeping->hint_passes[i].left +=
                housekeeping->hint_passes[i].position.size > 0; /* it may be past it */
            return;
        }
    }
}

/* All are about one store. False if it is out of reach. */
static bool resolve_batch(struct housekeeping *housekeeping, const struct doubt *doubts, size_t count,
                          bool ask)
{
    SCOPED(arena) arena = {0};
    struct message request = {0}, reply;

    for (size_t i = 0; i < count; i++)
        message_add(&request, &arena, (struct item){.key = doubts[i].key});
    bool answered = ask && housekeeping_call(housekeeping, doubts->address, METHOD_INSPECT, &request, &arena,
                                             &reply) == 0;
    for (size_t i = 0; i < count; i++)
        if (!answered || ballot_compare(reply.items.items[i].ballot, doubts[i].ballot) < 0)
            keep_hint(housekeeping, &doubts[i]);
    return answered;
}

static int compare_stores(const void *a, const void *b)
{
    uint32_t first = ((const struct doubt *)a)->address.store,
             second = ((const struct doubt *)b)->address.store;

    return (first > second) - (first < second);
}

void hints_resolve_doubts(struct housekeeping *housekeeping)
{
    SCOPED(doubts) due = housekeeping->aged;
    const struct doubt *list = due.list.items;
    uint32_t unreachable = 0;

    mutex_lock(&housekeeping->doubts_lock);
    housekeeping->aged = housekeeping->fresh;
    housekeeping->fresh = (struct doubts){0};
    mutex_unlock(&housekeeping->doubts_lock);
    if (due.lost > 0)
        log_warning("%zu writes came too fast to check that every store has them; each is safe on a "
                    "majority, and a scrub or a read brings the other stores up to date",
                    due.lost);
    drop_confirmed(&due, &housekeeping->aged);
    drop_confirmed(&housekeeping->aged, &housekeeping->aged);
    if (!list)
        return;
    qsort(due.list.items, due.list.count, sizeof *list, compare_stores);
    for (size_t first = 0, end = 0; first < due.list.count; first = end) {
        uint32_t store = list[first].address.store;

        while (end < due.list.count && end - first < HOUSEKEEPING_BATCH_KEYS &&
               list[end].address.store == store)
            end++;
        if (!resolve_batch(housekeeping, &list[first], end - first, store != unreachable))
            unreachable = store;
    }
}

/* ---- Replay ---- */

struct replay {
    struct housekeeping *housekeeping;
    struct store *store;
    struct pass *pass;
    int64_t until_ms;
    uint32_t reachable; /* the store that last answered */
    bool stopped;
};

static bool find_member(const struct housekeeping *housekeeping, struct slice key, uint32_t store,
                        struct store_address *out)
{
    struct voters voters = housekeeping_voters(housekeeping, key);
    int voter = voters_find(&voters, store);

    if (voter >= 0)
        *out = voters.addresses[voter];
    return voter >= 0;
}

static bool answers(struct replay *replay, struct store_address address)
{
    SCOPED(arena) arena = {0};
    struct message request = {0}, reply;

    if (replay->reachable != address.store &&
        housekeeping_call(replay->housekeeping, address, METHOD_INSPECT, &request, &arena, &reply) < 0)
        return false;
    replay->reachable = address.store;
    return true;
}

static void forget_hint(struct replay *replay, struct slice hint)
{
    struct error err;

    if (store_delete_note(replay->store, NOTES_HINTS, hint, &err) == 0)
        replay->pass->done++;
}

/* False if the hint's store is out of reach. */
static bool replay_hint(struct replay *replay, struct slice hint)
{
    struct slice key = slice_skip(hint, STORE_ID_BYTES);
    struct store_address address;
    struct error err;

    if (!row_key_is_valid(key) || !find_member(replay->housekeeping, key, load_be32(hint.data), &address)) {
        forget_hint(replay, hint);
        return true;
    }
    if (!answers(replay, address))
        return false;
    struct record_key record_key = row_key_parse(key);
    if (register_catch_up(&replay->housekeeping->caller, &record_key, address.store, &err) == 0) {
        forget_hint(replay, hint);
        return true;
    }
    log_debug("cannot bring store %u up to date on a key: %s", address.store, err.message);
    replay->reachable = 0;
    replay->pass->left++;
    return true;
}

static bool visit_hint(struct slice hint, struct slice value, void *context)
{
    struct replay *replay = context;
    struct buffer *position = &replay->pass->position;
    bool reachable = replay_hint(replay, hint);

    (void)value;
    position->size = 0;
    if (reachable) {
        buffer_add(position, hint);
        buffer_add_byte(position, 0);
    } else {
        store_be32(buffer_extend(position, STORE_ID_BYTES), load_be32(hint.data) + 1);
        replay->pass->left++;
    }
    replay->stopped = !reachable || clock_monotonic_ms() >= replay->until_ms;
    return !replay->stopped;
}

bool hints_replay(struct housekeeping *housekeeping, struct store *store, struct pass *pass, int64_t until_ms)
{
    do {
        struct replay replay = {
            .housekeeping = housekeeping, .store = store, .pass = pass, .until_ms = until_ms};
        struct error err;

        if (store_scan_notes(store, NOTES_HINTS, buffer_slice(&pass->position), visit_hint, &replay, &err) <
            0)
            pass->left++;
        if (!replay.stopped)
            return true;
    } while (clock_monotonic_ms() < until_ms);
    return false;
}
