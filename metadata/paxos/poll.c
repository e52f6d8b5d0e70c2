#include "metadata/paxos/poll.h"

#include "tarn/base/clock.h"

static unsigned add_voters(struct voters *voters, const struct replica_set *set)
{
    unsigned added = 0;

    for (uint32_t member = 0; member < set->count; member++) {
        size_t i = 0;

        while (i < voters->count && voters->addresses[i].store != set->members[member].store)
            i++;
        if (i == voters->count)
            voters->addresses[voters->count++] = set->members[member];
        added |= VOTER(i);
    }
    return added;
}

void voters_init(struct voters *voters, const struct partition *partition)
{
    voters->count = 0;
    voters->current = add_voters(voters, &partition->current);
    voters->next = add_voters(voters, &partition->next);
    voters->needs_all = voters->next != 0 && partition_hears_all(partition);
}

static bool is_majority(unsigned set, unsigned of)
{
    return 2 * __builtin_popcount(set & of) > __builtin_popcount(of);
}

int voters_find(const struct voters *voters, uint32_t store)
{
    for (size_t i = 0; i < voters->count; i++)
        if (voters->addresses[i].store == store)
            return (int)i;
    return -1;
}

bool voters_have_quorum(const struct voters *voters, unsigned set)
{
    if (voters->needs_all)
        return ((voters->current | voters->next) & ~set) == 0;
    return is_majority(set, voters->current) && (voters->next == 0 || is_majority(set, voters->next));
}

void poll_init(struct poll *poll, struct operation *op, enum record_method method)
{
    struct slice key = buffer_slice(&op->key);

    *poll = (struct poll){
        .op = op, .method = method, .request.key = key, .fanout = fanout_new(op->registers->peers)};
    voters_init(&poll->voters, &op->map->partitions[row_key_partition(key, op->map->count)]);
    poll->all = poll->voters.current | poll->voters.next;
    for (size_t i = 0; i < poll->voters.count; i++) {
        enum reach reach = registers_reach(op->registers, poll->voters.addresses[i]);

        poll->local |= reach == REACH_LOCAL ? VOTER(i) : 0;
        poll->suspect |= reach == REACH_SUSPECT ? VOTER(i) : 0;
        poll->required |= poll->voters.addresses[i].store == op->required_store ? VOTER(i) : 0;
    }
}

void poll_release(struct poll *poll)
{
    fanout_free(poll->fanout, poll->method == METHOD_ACCEPT ? STRAGGLERS_FINISH : STRAGGLERS_CANCEL);
}

bool poll_has_quorum(const struct poll *poll, unsigned set)
{
    return (set & poll->required) == poll->required && voters_have_quorum(&poll->voters, set);
}

unsigned poll_best(const struct poll *poll, unsigned set)
{
    const unsigned preferences[] = {poll->local, poll->required, ~poll->suspect, poll->all};

    for (size_t i = 0; i < COUNT_OF(preferences); i++)
        if (set & preferences[i])
            return VOTER(__builtin_ctz(set & preferences[i]));
    return 0;
}

void poll_ask(struct poll *poll, unsigned set)
{
    /* Accepts wait for a sync. On threads of their own they overlap, and a slow disk can be outvoted. */
    unsigned inline_set = poll->method != METHOD_ACCEPT || poll->voters.count == 1 ? poll->local : 0;

    for (size_t i = 0; i < poll->voters.count; i++)
        if (set & VOTER(i))
            registers_send(poll->op->registers, poll->fanout,
                           &(struct store_call){.address = poll->voters.addresses[i],
                                                .method = poll->method,
                                                .revision = poll->op->map->revision,
                                                .deadline_ms = poll->op->deadline_ms,
                                                .run_inline = inline_set & VOTER(i),
                                                .tag = i},
                           &poll->request);
    poll->asked |= set;
    poll->pending |= set;
}

int64_t poll_hedge_at_ms(const struct poll *poll)
{
    int64_t delay_ms = 1;

    for (size_t i = 0; i < poll->voters.count; i++)
        if (poll->pending & VOTER(i)) {
            int64_t usual_ms =
                peers_hedge_delay_ms(poll->op->registers->peers, poll->voters.addresses[i].node);

            delay_ms = MAX(delay_ms, usual_ms);
        }
    return clock_monotonic_ms() + MIN(delay_ms, PATIENCE_MS);
}

void poll_fail(struct poll *poll, size_t voter, const struct error *failure)
{
    poll->failed |= VOTER(voter);
    failure_note(&poll->failure, failure);
}

enum poll_event poll_wait(struct poll *poll, int64_t until_ms, struct arena *arena, struct poll_answer *out)
{
    const struct peer_result *result = fanout_wait(poll->fanout, MIN(until_ms, poll->op->deadline_ms));

    if (!result)
        return POLL_SILENCE;
    out->voter = result->tag;
    poll->pending &= ~VOTER(out->voter);
    if (registers_receive(poll->op->registers, result, arena, &out->reply, &out->error) == 0 &&
        operation_check_witness(poll->op, &out->error) == 0) {
        if (!(out->reply.flags & MESSAGE_REFUSED))
            return POLL_REPLY;
        error_set(&out->error, ERR_CONFLICT, "other changes of the record keep getting in the way");
    }
    poll_fail(poll, out->voter, &out->error);
    return POLL_FAILURE;
}

bool poll_is_overtaken(const struct poll *poll)
{
    int code = poll->failure.code;

    return code == ERR_STALE || code == ERR_CONFLICT || code == ERR_CANCELLED;
}
