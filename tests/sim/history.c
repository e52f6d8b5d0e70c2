/* history.c - a depth-first search for an order, which remembers the positions that it has tried.
 *
 * Two facts keep it short, and lose no order. A call that changes nothing is taken as soon as it fits. And
 * since a value never comes back, it is not replaced while a call that saw it is still to be taken. */
#include "tests/sim/history.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tarn/base/hash.h"

struct position {
    uint64_t taken[HISTORY_CALLS_MAX / 64];
    uint64_t value;
};

struct search {
    struct call calls[HISTORY_CALLS_MAX];
    size_t count;
    struct map tried;
    const struct call *obstacle; /* the latest call that was the next to end when the search got stuck */
};

void call_describe(const struct call *call, struct buffer *out)
{
    static const char *const outcomes[] = {"unknown", "done", "refused", "failed"};

    if (call->verb == VERB_EXISTS)
        buffer_printf(out, "see that it exists");
    else
        buffer_printf(out, "%s %u", call->verb == VERB_READ ? "read" : "write", call->value);
    if (call->conditional)
        buffer_printf(out, " if %u", call->expected);
    buffer_printf(out, ": %s, from %" PRIu64, outcomes[call->outcome], call->began);
    if (call->outcome != OUTCOME_UNKNOWN)
        buffer_printf(out, " to %" PRIu64, call->ended);
}

static bool changes(const struct call *call)
{
    return call->verb == VERB_WRITE && call->outcome != OUTCOME_REFUSED;
}

static bool fits(const struct call *call, uint64_t value)
{
    if (call->verb != VERB_WRITE)
        return call->verb == VERB_READ ? value == call->value : value != 0;
    bool holds = !call->conditional || value == call->expected || (call->value == 0 && value == 0);
    return holds == (call->outcome != OUTCOME_REFUSED);
}

static bool needs(const struct call *call, uint64_t value)
{
    if (call->outcome != OUTCOME_DONE || value == 0)
        return false;
    return call->verb == VERB_READ ? call->value == value
                                   : call->conditional && call->expected == value && call->value != 0;
}

static bool is_taken(const struct position *position, size_t index)
{
    return position->taken[index / 64] >> index % 64 & 1;
}

static void take(struct position *position, size_t index)
{
    position->taken[index / 64] |= 1ULL << index % 64;
}

/* Nothing that began after this one ended can come next. NULL if only unknown calls are left. */
static const struct call *next_to_end(const struct search *search, const struct position *position)
{
    const struct call *first = NULL;

    for (size_t i = 0; i < search->count; i++) {
        const struct call *call = &search->calls[i];

        if (!is_taken(position, i) && call->outcome != OUTCOME_UNKNOWN &&
            (!first || call->ended < first->ended))
            first = call;
    }
    return first;
}

static bool can_come_next(const struct search *search, const struct position *position, size_t index,
                          const struct call *limit)
{
    const struct call *call = &search->calls[index];

    return !is_taken(position, index) && call->began < limit->ended && fits(call, position->value);
}

/* Takes the calls that change nothing, and returns the next to end. */
static const struct call *take_onlookers(const struct search *search, struct position *position)
{
    for (;;) {
        const struct call *limit = next_to_end(search, position);
        bool took = false;

        for (size_t i = 0; limit && i < search->count; i++)
            if (!changes(&search->calls[i]) && can_come_next(search, position, i, limit)) {
                take(position, i);
                took = true;
            }
        if (!took)
            return limit;
    }
}

static bool is_still_needed(const struct search *search, const struct position *position, size_t but)
{
    for (size_t i = 0; i < search->count; i++)
        if (i != but && !is_taken(position, i) && needs(&search->calls[i], position->value))
            return true;
    return false;
}

/* An unknown write can wait, or be left out, unless it makes way for a call that does not fit yet. */
static bool makes_way(const struct search *search, const struct position *position, size_t index,
                      const struct call *limit)
{
    for (size_t i = 0; i < search->count; i++) {
        const struct call *call = &search->calls[i];

        if (!is_taken(position, i) && call->began < limit->ended && !fits(call, position->value) &&
            fits(call, search->calls[index].value))
            return true;
    }
    return false;
}

/* Writes that have begun, have no condition, and whose value no call names, differ only in whether they
 * delete and in when they end. So of each kind, it is enough to try the first to end. */
static bool is_interchangeable(const struct search *search, const struct call *write)
{
    for (size_t i = 0; write->value != 0 && i < search->count; i++) {
        const struct call *call = &search->calls[i];

        if (needs(call, write->value) || (call->conditional && call->expected == write->value))
            return false;
    }
    return !write->conditional;
}

/* NOLINTNEXTLINE(misc-no-recursion): each level takes a call */
static bool find_order(struct search *search, struct position position)
{
    const struct call *limit = take_onlookers(search, &position);
    struct slice key = slice_of(&position, sizeof position);
    bool tried_kind[2] = {false, false};

    if (!limit)
        return true;
    if (map_get(&search->tried, key))
        return false;
    map_put(&search->tried, key, search);
    for (size_t i = 0; i < search->count; i++) {
        const struct call *call = &search->calls[i];
        struct position next = position;

        if (!can_come_next(search, &position, i, limit) || is_still_needed(search, &position, i) ||
            (call->outcome == OUTCOME_UNKNOWN && !makes_way(search, &position, i, limit)))
            continue;
        if (is_interchangeable(search, call)) {
            if (tried_kind[call->value == 0])
                continue;
            tried_kind[call->value == 0] = true;
        }
        take(&next, i);
        next.value = call->value;
        if (find_order(search, next))
            return true;
    }
    if (!search->obstacle || limit->ended > search->obstacle->ended)
        search->obstacle = limit;
    return false;
}

/* An unknown write whose value was seen has happened, by the time that the first to see it ended. */
static void settle_if_seen(struct call *write, const struct history *history)
{
    for (size_t i = 0; i < history->calls.count; i++) {
        const struct call *call = history->calls.items[i];

        if (needs(call, write->value) && (write->outcome == OUTCOME_UNKNOWN || call->ended < write->ended)) {
            write->outcome = OUTCOME_DONE;
            write->ended = call->ended;
        }
    }
}

static void add_calls(struct search *search, const struct history *history, bool unknown)
{
    for (size_t i = 0; i < history->calls.count; i++) {
        struct call call = *history->calls.items[i];

        if (call.outcome == OUTCOME_FAILED || (call.outcome == OUTCOME_UNKNOWN && call.verb != VERB_WRITE))
            continue;
        if (call.outcome == OUTCOME_UNKNOWN)
            settle_if_seen(&call, history);
        if ((call.outcome == OUTCOME_UNKNOWN) == unknown)
            search->calls[search->count++] = call;
    }
}

static int by_end(const void *left, const void *right)
{
    const struct call *one = left, *other = right;

    return (one->ended > other->ended) - (one->ended < other->ended);
}

bool history_is_linearizable(const struct history *history, struct buffer *why)
{
    if (history->calls.count > HISTORY_CALLS_MAX) {
        buffer_printf(why, "there are too many calls to check");
        return false;
    }
    struct search *search = NEW(struct search);

    /* The search tries calls in the order of their ends, and so turns to unknown writes last. */
    add_calls(search, history, false);
    qsort(search->calls, search->count, sizeof *search->calls, by_end);
    add_calls(search, history, true);
    bool found = find_order(search, (struct position){0});
    if (!found)
        call_describe(search->obstacle, why);
    map_release(&search->tried);
    free(search);
    return found;
}
