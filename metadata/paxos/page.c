/* page.c - fetching pages. Pages never change, so any store's copy will do. */
#include "metadata/paxos/proposer.h"
#include "tarn/base/clock.h"

/* One store at a time: the sources, then the others. */
static void ask_next(struct poll *poll, unsigned sources)
{
    unsigned unasked = poll->all & ~poll->asked;
    unsigned likely = unasked & sources & ~poll->suspect;

    poll_ask(poll, poll_best(poll, likely ? likely : unasked));
}

/* ERR_NOT_FOUND if `sources` do not give it, and a quorum lacks it. */
static int page_fetch(struct operation *op, unsigned sources, uint64_t page_id, struct arena *arena,
                      struct slice *out, struct error *err)
{
    SCOPED(poll) poll;
    struct poll_answer answer;
    unsigned lacking = 0;

    poll_init(&poll, op, METHOD_PAGE);
    message_add(&poll.request, arena, (struct item){.number = page_id});
    while (!voters_have_quorum(&poll.voters, lacking) || (sources & ~lacking & ~poll.failed)) {
        if (poll_is_overtaken(&poll))
            return failure_report(&poll.failure, err);
        if (poll.pending == 0)
            ask_next(&poll, sources);
        bool last_hope = poll.asked == poll.all && !voters_have_quorum(&poll.voters, lacking);
        enum poll_event event =
            poll_wait(&poll, last_hope ? INT64_MAX : poll_hedge_at_ms(&poll), arena, &answer);

        if (event == POLL_REPLY && answer.reply.items.count > 0) {
            *out = answer.reply.items.items[0].bytes;
            return 0;
        }
        if (event == POLL_REPLY)
            lacking |= VOTER(answer.voter);
        else if (event == POLL_SILENCE && last_hope)
            return failure_report(&poll.failure, err);
        else if (event == POLL_SILENCE && poll.asked == poll.all)
            break;
        else if (event == POLL_SILENCE)
            poll_ask(&poll, poll.all & ~poll.asked);
    }
    return error_set(err, ERR_NOT_FOUND, "the record has changed, and no longer has that page");
}

int page_fetch_current(struct operation *op, unsigned sources, uint64_t page_id, struct arena *arena,
                       struct slice *out, struct error *err)
{
    int status = page_fetch(op, sources, page_id, arena, out, err);

    if (status == ERR_NOT_FOUND)
        status = err->code = ERR_CONFLICT;
    return status;
}

int register_read_page(struct register_caller *caller, const struct record_key *key, uint64_t page_id,
                       struct arena *arena, struct slice *out, struct error *err)
{
    SCOPED(operation) op;

    if (operation_init(&op, caller, key, err) < 0)
        return err->code;
    while (page_fetch(&op, 0, page_id, arena, out, err) < 0)
        if (operation_retry(&op, err) < 0)
            return err->code;
    return 0;
}

/* ---- Many at once ---- */

struct page_call {
    struct store_address address;
    struct message request;
    VECTOR(struct wanted_page *) pages;
};

struct page_calls {
    struct page_call *items;
    size_t count, capacity;
};

static void add_to_call(struct register_caller *caller, struct wanted_page *page, struct arena *arena,
                        struct page_calls *calls)
{
    const struct replica_set *set = &register_partition(caller, page->key)->current;
    struct store_address nearest = set->members[0];
    SCOPED(buffer) key = {0};
    size_t at = 0;

    for (uint32_t i = 1; i < set->count; i++)
        if (registers_reach(caller->registers, set->members[i]) < registers_reach(caller->registers, nearest))
            nearest = set->members[i];
    while (at < calls->count && calls->items[at].address.store != nearest.store)
        at++;
    if (at == calls->count)
        ARENA_PUSH(arena, calls)->address = nearest;
    row_key_add(&key, page->key);
    message_add(&calls->items[at].request, arena,
                (struct item){.key = arena_copy(arena, buffer_slice(&key)), .number = page->id});
    *ARENA_PUSH(arena, &calls->items[at].pages) = page;
}

void register_prefetch_pages(struct register_caller *caller, struct wanted_page *pages, size_t count,
                             struct arena *arena)
{
    SCOPED(arena) scratch = {0};
    struct page_calls calls = {0};
    struct fanout *fanout = fanout_new(caller->registers->peers);
    int64_t until_ms = clock_monotonic_ms() + PATIENCE_MS + (int64_t)count / STORE_READS_PER_MS;
    const struct peer_result *result;

    for (size_t i = 0; i < MIN(count, READ_MANY_KEYS_MAX); i++)
        add_to_call(caller, &pages[i], &scratch, &calls);
    for (size_t i = 0; i < calls.count; i++) {
        calls.items[i].request.bytes_max = READ_MANY_BYTES_MAX;
        registers_send(caller->registers, fanout,
                       &(struct store_call){.address = calls.items[i].address,
                                            .method = METHOD_PAGE_MANY,
                                            .revision = caller->map->revision,
                                            .deadline_ms = clock_monotonic_ms() + caller->timeout_ms,
                                            .tag = i},
                       &calls.items[i].request);
    }
    while ((result = fanout_wait(fanout, until_ms))) {
        const struct page_call *call = &calls.items[result->tag];
        struct message reply;
        struct error failure;

        if (registers_receive(caller->registers, result, arena, &reply, &failure) < 0)
            continue;
        for (size_t i = 0; i < MIN(reply.items.count, call->pages.count); i++)
            if (reply.items.items[i].bytes.size > 0)
                call->pages.items[i]->bytes = reply.items.items[i].bytes;
    }
    fanout_free(fanout, STRAGGLERS_CANCEL);
}
