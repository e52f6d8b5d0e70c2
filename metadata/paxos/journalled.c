#include "metadata/paxos/journalled.h"

#include "tarn/base/clock.h"
#include "tarn/record_moves.h"

int journal_await_store(struct registers *registers, struct store_call call, uint64_t *count,
                        struct error *err)
{
    struct message reply = {.count = *count};

    call.method = METHOD_JOURNAL;
    do {
        SCOPED(arena) arena = {0};

        if (clock_monotonic_ms() >= call.deadline_ms)
            return error_set(err, ERR_BUSY, "the journal of store %u lags", call.address.store);
        if (registers_call(registers, &call, &(struct message){.count = reply.count}, &arena, &reply, err) <
            0)
            return err->code;
    } while (reply.flags & MESSAGE_REFUSED);
    *count = reply.count;
    return 0;
}

struct waiting {
    struct cover *cover;
    struct registers *registers;
    struct arena arena;
    uint64_t *counts; /* by the cover's index */
};

static void waiting_release(struct waiting *waiting)
{
    arena_release(&waiting->arena);
}

static void compose(void *context, size_t store, struct message *request)
{
    request->count = ((const struct waiting *)context)->counts[store];
}

static int receive(void *context, size_t store, const struct peer_result *result, struct error *err)
{
    struct waiting *waiting = context;
    struct message reply;

    if (registers_receive(waiting->registers, result, &waiting->arena, &reply, err) < 0)
        return err->code;
    waiting->counts[store] = reply.count;
    waiting->cover->stores.items[store].ready = !(reply.flags & MESSAGE_REFUSED);
    return 0;
}

int journal_await_cover(struct cover *cover, struct operation *op, struct error *err)
{
    SCOPED(waiting) waiting = {.cover = cover, .registers = op->registers};

    waiting.counts = ARENA_ARRAY(&waiting.arena, uint64_t, cover->stores.count + 1);
    if (cover_gather(cover, op, &(struct cover_question){METHOD_JOURNAL, compose, receive, &waiting}, err) <
        0)
        return error_wrap(err, "the stores' journals have not caught up");
    return 0;
}

int register_await_journals(struct register_caller *caller, struct error *err)
{
    SCOPED(operation) op;
    SCOPED(cover) cover = {0};

    if (operation_init(&op, caller, NULL, err) < 0)
        return err->code;
    cover_init(&cover, caller->registers, caller->map);
    return journal_await_cover(&cover, &op, err);
}
