/* page.c - fetching one page. Pages never change, so any store's copy will do. */
#include "metadata/paxos/proposer.h"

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
