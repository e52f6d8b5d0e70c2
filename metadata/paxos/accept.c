/* accept.c - the second phase: gets a row, and the pages that it names, onto a quorum. */
#include "metadata/paxos/housekeeping.h"
#include "metadata/paxos/proposer.h"
#include "tarn/base/clock.h"

#define STAGE_TIMEOUT_MS (5 * SECOND_MS)

struct spread {
    struct poll poll;
    struct proposal *proposal;
    struct arena arena;
    unsigned lacking; /* they wait for the pages in `missing` */
    unsigned full;
    struct message missing[VOTERS_MAX];
};

static void spread_release(struct spread *spread)
{
    poll_release(&spread->poll);
    arena_release(&spread->arena);
}

/* As many as fit travel with the accept. A store asks for the others. */
static void attach_new_pages(struct spread *spread)
{
    const struct proposal *proposal = spread->proposal;
    size_t bytes = 0;

    for (size_t i = 0; i < MIN(proposal->new_page_count, MESSAGE_ITEMS_MAX); i++) {
        const struct page *page = &proposal->new_pages[i];

        bytes += page->bytes.size;
        if (bytes > MESSAGE_PAGE_BYTES_MAX)
            return;
        message_add(&spread->poll.request, &spread->arena,
                    (struct item){.number = page->id, .bytes = page->bytes});
    }
}

static int find_page(struct spread *spread, uint64_t page_id, struct arena *arena, struct slice *out,
                     struct error *err)
{
    const struct proposal *proposal = spread->proposal;

    for (size_t i = 0; i < proposal->new_page_count; i++)
        if (proposal->new_pages[i].id == page_id) {
            *out = proposal->new_pages[i].bytes;
            return 0;
        }
    return page_fetch_current(spread->poll.op, proposal->page_sources | proposal->holders, page_id, arena,
                              out, err);
}

/* Sends one message with the missing pages from *next on. */
static int stage_some(struct spread *spread, size_t voter, size_t *next, struct error *err)
{
    const struct message *missing = &spread->missing[voter];
    struct operation *op = spread->poll.op;
    SCOPED(arena) arena = {0};
    struct message request = {.key = spread->poll.request.key}, reply;

    for (size_t bytes = 0; *next < missing->items.count && bytes < MESSAGE_PAGE_BYTES_MAX; (*next)++) {
        struct item page = {.number = missing->items.items[*next].number};

        if (find_page(spread, page.number, &arena, &page.bytes, err) < 0)
            return err->code;
        message_add(&request, &arena, page);
        bytes += page.bytes.size;
    }
    int64_t deadline_ms = clock_monotonic_ms() + STAGE_TIMEOUT_MS;
    struct store_call call = {.address = spread->poll.voters.addresses[voter],
                              .method = METHOD_STAGE,
                              .revision = op->map->revision,
                              .deadline_ms = MIN(deadline_ms, op->deadline_ms)};
    return registers_call(op->registers, &call, &request, &arena, &reply, err);
}

static void supply_pages(struct spread *spread, size_t voter)
{
    struct error err;

    spread->lacking &= ~VOTER(voter);
    for (size_t next = 0; next < spread->missing[voter].items.count;)
        if (stage_some(spread, voter, &next, &err) < 0) {
            poll_fail(&spread->poll, voter, &err);
            return;
        }
    poll_ask(&spread->poll, VOTER(voter));
}

static void count_answer(struct spread *spread, enum poll_event event, const struct poll_answer *answer)
{
    struct proposal *proposal = spread->proposal;

    if (event == POLL_REPLY && answer->reply.items.count == 0) {
        proposal->holders |= VOTER(answer->voter);
    } else if (event == POLL_REPLY) {
        spread->lacking |= VOTER(answer->voter);
        spread->missing[answer->voter] = answer->reply;
    } else if (answer->error.code == ERR_NO_SPACE) {
        spread->full |= VOTER(answer->voter);
    } else if (answer->error.code == ERR_CONFLICT) {
        proposal->refused_us = MAX(proposal->refused_us, answer->reply.ballot.time_us);
    }
}

/* The stores that were asked are not enough, or slow: turns to those that lack pages, then to the suspects.
 * False if there are none. */
static bool widen(struct spread *spread)
{
    struct poll *poll = &spread->poll;
    unsigned unasked = poll->all & ~poll->asked & ~spread->proposal->holders;

    if (spread->lacking == 0) {
        poll_ask(poll, unasked);
        return unasked != 0;
    }
    for (size_t i = 0; i < poll->voters.count; i++)
        if (spread->lacking & VOTER(i))
            supply_pages(spread, i);
    return true;
}

static bool gather_quorum(struct spread *spread)
{
    struct poll *poll = &spread->poll;
    const struct proposal *proposal = spread->proposal;
    int64_t until_ms = clock_monotonic_ms() + PATIENCE_MS;

    while (!poll_has_quorum(poll, proposal->holders)) {
        struct poll_answer answer = {0};
        bool possible = poll_has_quorum(poll, poll->all & ~poll->failed);
        bool under_way = poll_has_quorum(poll, proposal->holders | poll->pending);
        /* After a full store, hear the others out: only then is it certain that none took the row. */
        bool worth_waiting = under_way || (!possible && spread->full != 0);
        enum poll_event event =
            worth_waiting ? poll_wait(poll, until_ms, &spread->arena, &answer) : POLL_SILENCE;

        if (event != POLL_SILENCE) {
            count_answer(spread, event, &answer);
            until_ms = clock_monotonic_ms() + PATIENCE_MS;
            continue;
        }
        if (!possible || clock_monotonic_ms() >= poll->op->deadline_ms)
            return false;
        if (poll_is_overtaken(poll) && spread->lacking == 0)
            return false;
        bool widened = widen(spread);
        if (!widened && !under_way)
            return false;
        until_ms = widened ? clock_monotonic_ms() + PATIENCE_MS : INT64_MAX;
    }
    return true;
}

int proposal_accept(struct operation *op, struct proposal *proposal, struct error *err)
{
    SCOPED(spread) spread = {.proposal = proposal};
    struct poll *poll = &spread.poll;

    poll_init(poll, op, METHOD_ACCEPT);
    poll->request.row = proposal->row->encoded;
    attach_new_pages(&spread);
    poll_ask(poll, poll->all & ~proposal->holders & ~poll->suspect);
    if (!gather_quorum(&spread)) {
        proposal->turned_away = spread.full == poll->asked;
        return failure_report(&poll->failure, err);
    }
    for (size_t i = 0; i < poll->voters.count; i++)
        if (!(proposal->holders & VOTER(i)))
            hints_doubt(op->registers->housekeeping, poll->voters.addresses[i], poll->request.key,
                        proposal->row->ballot);
    if (row_is_shelvable(poll->request.key, proposal->row))
        shelving_note(op->registers->housekeeping, op->map->revision, &poll->voters,
                      proposal->holders | poll->pending,
                      (struct item){.key = poll->request.key, .ballot = proposal->row->ballot});
    return 0;
}
