/* quorum.c - the first phase, of a read or of a round: it asks no more stores than a quorum needs. */
#include "metadata/paxos/housekeeping.h"
#include "metadata/paxos/proposer.h"
#include "tarn/base/clock.h"

/* One row that some of the voters hold. */
struct candidate {
    struct row row;
    struct slice eager_page;
    unsigned holders;
};

struct tally {
    struct poll poll;
    struct arena *arena;
    struct candidate candidates[VOTERS_MAX];
    size_t count;
    unsigned answered;
    uint64_t floor_us;
    bool nearly_full;
};

static void tally_release(struct tally *tally)
{
    poll_release(&tally->poll);
}

static struct candidate *add_candidate(struct tally *tally, const struct message *reply, struct error *err)
{
    struct candidate *candidate = &tally->candidates[tally->count];

    *candidate = (struct candidate){0};
    if (row_decode(reply->row, tally->arena, &candidate->row, err) < 0)
        return NULL;
    if (!ballot_equal(candidate->row.ballot, reply->ballot)) {
        error_set(err, ERR_CORRUPT, "a store's row is not the one that it announced");
        return NULL;
    }
    /* Stores that are asked from now on need not send this row. */
    if (ballot_compare(reply->ballot, tally->poll.request.known) > 0)
        tally->poll.request.known = reply->ballot;
    tally->count++;
    return candidate;
}

/* The store does not know what it has accepted, so it has no vote. A hint gets it healed, if others can tell.
 */
static void count_damage(struct poll *poll, size_t voter)
{
    struct operation *op = poll->op;
    struct store_address address = poll->voters.addresses[voter];
    struct error damage;

    error_set(&damage, ERR_CORRUPT, "the record is damaged in store %u", address.store);
    poll_fail(poll, voter, &damage);
    if (address.store == op->required_store)
        op->required_is_damaged = true;
    else if (op->required_store == 0 && !op->required_is_damaged &&
             voters_have_quorum(&poll->voters, poll->all & ~poll->failed))
        hints_doubt(op->registers->housekeeping, address, poll->request.key,
                    (struct ballot){.time_us = UINT64_MAX});
}

static void count_reply(struct tally *tally, struct poll_answer *answer)
{
    struct candidate *candidate = NULL;

    if (answer->reply.flags & MESSAGE_DAMAGED) {
        count_damage(&tally->poll, answer->voter);
        return;
    }
    for (size_t i = 0; i < tally->count; i++)
        if (ballot_equal(tally->candidates[i].row.ballot, answer->reply.ballot))
            candidate = &tally->candidates[i];
    if (!candidate)
        candidate = add_candidate(tally, &answer->reply, &answer->error);
    if (!candidate) {
        poll_fail(&tally->poll, answer->voter, &answer->error);
        return;
    }
    if (answer->reply.items.count > 0)
        candidate->eager_page = answer->reply.items.items[0].bytes;
    candidate->holders |= VOTER(answer->voter);
    tally->answered |= VOTER(answer->voter);
    tally->floor_us = MAX(tally->floor_us, answer->reply.floor_us);
    tally->nearly_full |= (answer->reply.flags & MESSAGE_NEARLY_FULL) != 0;
}

static const struct candidate *find_chosen(const struct tally *tally)
{
    for (size_t i = 0; i < tally->count; i++)
        if (poll_has_quorum(&tally->poll, tally->candidates[i].holders))
            return &tally->candidates[i];
    return NULL;
}

/* A local store goes first and alone: it answers at once, and spares the others from sending the row. */
static void ask_enough(struct poll *poll)
{
    if (poll->asked == 0 && poll->local != 0) {
        poll_ask(poll, poll_best(poll, poll->local));
        return;
    }
    uint32_t flags = poll->request.flags;

    while (poll->asked != poll->all && !poll_has_quorum(poll, poll->asked & ~poll->failed)) {
        poll_ask(poll, poll_best(poll, poll->all & ~poll->asked));
        poll->request.flags &= ~(uint32_t)MESSAGE_EAGER; /* one copy of the page is enough */
    }
    poll->request.flags = flags;
}

static int hear_quorum(struct tally *tally, struct error *err)
{
    struct poll *poll = &tally->poll;
    struct poll_answer answer;

    while (!poll_has_quorum(poll, tally->answered)) {
        if (poll_is_overtaken(poll) || !poll_has_quorum(poll, poll->all & ~poll->failed))
            return failure_report(&poll->failure, err);
        ask_enough(poll);
        bool can_hedge = poll->asked != poll->all;
        enum poll_event event =
            poll_wait(poll, can_hedge ? poll_hedge_at_ms(poll) : INT64_MAX, tally->arena, &answer);
        if (event == POLL_REPLY)
            count_reply(tally, &answer);
        else if (event == POLL_SILENCE && can_hedge)
            poll_ask(poll, poll->all & ~poll->asked);
        else if (event == POLL_SILENCE)
            return failure_report(&poll->failure, err);
    }
    return 0;
}

/* The other stores may show that a quorum agrees after all, which saves a write. */
static void hear_rest(struct tally *tally)
{
    struct poll *poll = &tally->poll;
    struct poll_answer answer;

    poll_ask(poll, poll->all & ~poll->asked & ~poll->suspect);
    int64_t until_ms = poll_hedge_at_ms(poll);
    while (!find_chosen(tally)) {
        enum poll_event event = poll_wait(poll, until_ms, tally->arena, &answer);

        if (event == POLL_SILENCE)
            return;
        if (event == POLL_REPLY)
            count_reply(tally, &answer);
    }
}

/* Some of `voters` must have answered. */
static const struct candidate *find_highest(const struct tally *tally, unsigned voters)
{
    const struct candidate *highest = NULL;

    for (const struct candidate *at = tally->candidates; at < tally->candidates + tally->count; at++)
        if ((at->holders & voters) && (!highest || ballot_compare(at->row.ballot, highest->row.ballot) > 0))
            highest = at;
    return highest;
}

/* A store that joins an emptied partition brings old rows, whose ballots may be from a clock that ran ahead.
 * Passing over a joiner's row is always safe: each quorum of a move holds a majority of the current set. */
static const struct candidate *find_newest(const struct tally *tally)
{
    const struct candidate *of_all = find_highest(tally, tally->poll.all);
    const struct candidate *of_members = find_highest(tally, tally->poll.voters.current);

    return of_members->row.record.era > of_all->row.record.era ? of_members : of_all;
}

static struct quorum_view conclude(const struct tally *tally)
{
    const struct candidate *chosen = find_chosen(tally);
    const struct candidate *found = chosen ? chosen : find_newest(tally);

    return (struct quorum_view){.row = found->row,
                                .chosen = chosen != NULL,
                                .holders = found->holders,
                                .only_joiners = !(found->holders & tally->poll.voters.current),
                                .eager_page = found->eager_page,
                                .floor_us = tally->floor_us,
                                .nearly_full = tally->nearly_full};
}

int quorum_read(struct operation *op, bool eager, struct arena *arena, struct quorum_view *out,
                struct error *err)
{
    SCOPED(tally) tally = {.arena = arena};

    poll_init(&tally.poll, op, METHOD_READ);
    tally.poll.request.flags = eager ? MESSAGE_EAGER : 0;
    if (hear_quorum(&tally, err) < 0)
        return err->code;
    if (!find_chosen(&tally))
        hear_rest(&tally);
    *out = conclude(&tally);
    return 0;
}

/* It stops at the first quorum of promises. Whichever row it gives is the newest of some such quorum. */
int quorum_prepare(struct operation *op, struct ballot ballot, struct arena *arena, struct quorum_view *out,
                   struct error *err)
{
    SCOPED(tally) tally = {.arena = arena};

    poll_init(&tally.poll, op, METHOD_PREPARE);
    tally.poll.request.ballot = ballot;
    if (hear_quorum(&tally, err) < 0)
        return err->code;
    *out = conclude(&tally);
    return 0;
}
