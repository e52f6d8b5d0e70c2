/* shelving.c - tells stores which tombstones and delete markers are chosen, so that they take those out of
 * the listings' way. A notice that is lost costs only time: the next listing that meets the row sends
 * another. */
#include "metadata/paxos/housekeeping.h"
#include "tarn/base/clock.h"

/* Fewer than this wait for housekeeping's next tick. */
#define NOTICES_PER_CALL 32
#define CALL_TIMEOUT_MS (5 * SECOND_MS)

void notices_release(struct notices *notices)
{
    arena_release(&notices->arena);
}

static struct message *request_to(struct notices *notices, struct store_address address)
{
    for (size_t i = 0; i < notices->calls.count; i++)
        if (notices->calls.items[i].address.store == address.store)
            return &notices->calls.items[i].request;

    struct notice_call *call = ARENA_PUSH(&notices->arena, &notices->calls);
    call->address = address;
    return &call->request;
}

/* True once there are enough to send. */
static bool add_notice(struct housekeeping *housekeeping, uint64_t revision, const struct voters *voters,
                       unsigned set, struct item tombstone)
{
    LOCK_SCOPE(&housekeeping->notices_lock);
    struct notices *notices = &housekeeping->notices;

    tombstone.key = arena_copy(&notices->arena, tombstone.key);
    for (size_t i = 0; i < voters->count; i++)
        if (set & VOTER(i))
            message_add(request_to(notices, voters->addresses[i]), &notices->arena, tombstone);
    notices->revision = MAX(notices->revision, revision);
    return ++notices->count >= NOTICES_PER_CALL;
}

void shelving_note(struct housekeeping *housekeeping, uint64_t revision, const struct voters *voters,
                   unsigned set, struct item tombstone)
{
    if (add_notice(housekeeping, revision, voters, set, tombstone))
        shelving_send(housekeeping);
}

void shelving_send(struct housekeeping *housekeeping)
{
    mutex_lock(&housekeeping->notices_lock);
    SCOPED(notices) notices = housekeeping->notices;
    housekeeping->notices = (struct notices){0};
    mutex_unlock(&housekeeping->notices_lock);
    if (notices.calls.count == 0)
        return;

    struct fanout *fanout = fanout_new(housekeeping->registers->peers);
    for (size_t i = 0; i < notices.calls.count; i++)
        registers_send(housekeeping->registers, fanout,
                       &(struct store_call){.address = notices.calls.items[i].address,
                                            .method = METHOD_SHELVE,
                                            .revision = notices.revision,
                                            .deadline_ms = clock_monotonic_ms() + CALL_TIMEOUT_MS},
                       &notices.calls.items[i].request);
    fanout_free(fanout, STRAGGLERS_FINISH);
}
