/* read_many.c - reads many keys with one call to each store.
 *
 * A row that a quorum of its key's stores shows under one ballot is chosen, exactly as in read.c. Only that
 * case is decided here: any other key is left to register_read, which settles it. */
#include "metadata/paxos/poll.h"
#include "tarn/base/clock.h"

struct key_tally {
    struct slice key;
    struct voters voters;
    unsigned asked, answered;
    struct ballot ballots[VOTERS_MAX];
    struct item newest; /* of the answers that came with their row */
    bool has_row, is_chosen;
};

struct question {
    size_t key, voter;
};

struct store_questions {
    struct store_address address;
    enum reach reach;
    struct message request;
    VECTOR(struct question) questions; /* one for each item of the request */
    size_t rows_wanted;
};

/* One attempt, under one map. */
struct many_read {
    struct operation *op;
    uint32_t flags;
    size_t bytes_max;
    struct arena scratch, *results;
    struct fanout *fanout;
    struct key_tally *tallies;
    size_t count; /* it falls when a store has no room for a key's row */
    VECTOR(struct store_questions) calls;
    size_t calls_sent;
    struct error failure;
};

static void many_read_release(struct many_read *read)
{
    fanout_free(read->fanout, STRAGGLERS_CANCEL);
    arena_release(&read->scratch);
}

/* ---- Asking ---- */

static struct store_questions *questions_for(struct many_read *read, struct store_address address)
{
    for (size_t i = read->calls_sent; i < read->calls.count; i++)
        if (read->calls.items[i].address.store == address.store)
            return &read->calls.items[i];

    struct store_questions *call = ARENA_PUSH(&read->scratch, &read->calls);

    call->address = address;
    call->reach = registers_reach(read->op->registers, address);
    return call;
}

/* The nearest stores go first, and only the very first sends the row. */
static void add_questions(struct many_read *read, size_t key, bool to_all)
{
    struct key_tally *tally = &read->tallies[key];
    bool wants_row = true;

    for (enum reach reach = REACH_LOCAL; reach <= REACH_SUSPECT; reach++)
        for (size_t voter = 0; voter < tally->voters.count; voter++) {
            if (!to_all && voters_have_quorum(&tally->voters, tally->asked))
                return;

            struct store_questions *call = questions_for(read, tally->voters.addresses[voter]);

            if (call->reach != reach || (tally->asked & VOTER(voter)))
                continue;
            message_add(&call->request, &read->scratch,
                        (struct item){.key = tally->key, .number = wants_row});
            *ARENA_PUSH(&read->scratch, &call->questions) = (struct question){key, voter};
            call->rows_wanted += wants_row;
            tally->asked |= VOTER(voter);
            wants_row = false;
        }
}

static void ask(struct many_read *read, bool to_all)
{
    for (size_t key = 0; key < read->count; key++)
        if (!read->tallies[key].is_chosen)
            add_questions(read, key, to_all);
    for (; read->calls_sent < read->calls.count; read->calls_sent++) {
        struct store_questions *call = &read->calls.items[read->calls_sent];

        call->request.flags = read->flags;
        call->request.bytes_max = (uint32_t)(read->bytes_max * call->rows_wanted / read->count);
        if (call->questions.count > 0)
            registers_send(read->op->registers, read->fanout,
                           &(struct store_call){.address = call->address,
                                                .method = METHOD_READ_MANY,
                                                .revision = read->op->map->revision,
                                                .deadline_ms = read->op->deadline_ms,
                                                .run_inline = call->reach == REACH_LOCAL,
                                                .tag = read->calls_sent},
                           &call->request);
    }
}

/* ---- Hearing ---- */

static void count_answer(struct key_tally *tally, size_t voter, bool with_row, const struct item *answer)
{
    unsigned holders = 0;

    if (tally->is_chosen || answer->number == ANSWER_ABSTAINS)
        return;
    tally->answered |= VOTER(voter);
    tally->ballots[voter] = answer->ballot;
    if (with_row && (!tally->has_row || ballot_compare(answer->ballot, tally->newest.ballot) > 0)) {
        tally->newest = *answer;
        tally->has_row = true;
    }
    for (size_t i = 0; i < tally->voters.count; i++)
        if ((tally->answered & VOTER(i)) && ballot_equal(tally->ballots[i], tally->newest.ballot))
            holders |= VOTER(i);
    tally->is_chosen = tally->has_row && voters_have_quorum(&tally->voters, holders);
}

static void count_reply(struct many_read *read, const struct peer_result *result)
{
    const struct store_questions *call = &read->calls.items[result->tag];
    struct message reply;
    struct error failure;

    if (registers_receive(read->op->registers, result, read->results, &reply, &failure) < 0) {
        failure_note(&read->failure, &failure);
        return;
    }
    for (size_t i = 0; i < call->questions.count; i++) {
        struct question question = call->questions.items[i];

        if (i < reply.items.count)
            count_answer(&read->tallies[question.key], question.voter, call->request.items.items[i].number,
                         &reply.items.items[i]);
        else
            read->count = MIN(read->count, MAX(question.key, 1));
    }
}

static bool all_are_chosen(const struct many_read *read)
{
    for (size_t key = 0; key < read->count; key++)
        if (!read->tallies[key].is_chosen)
            return false;
    return true;
}

static int find_chosen_rows(struct many_read *read, struct error *err)
{
    for (int pass = 0; pass < 2 && !all_are_chosen(read); pass++) {
        int64_t until_ms = clock_monotonic_ms() + PATIENCE_MS + (int64_t)read->count / STORE_READS_PER_MS;
        const struct peer_result *result;

        ask(read, pass > 0);
        while (!all_are_chosen(read) && (result = fanout_wait(read->fanout, until_ms)))
            count_reply(read, result);
        if (read->failure.code == ERR_STALE || read->failure.code == ERR_CANCELLED)
            return failure_report(&read->failure, err);
    }
    return operation_check_witness(read->op, err);
}

/* ---- The whole ---- */

static bool take_record(const struct many_read *read, const struct key_tally *tally, struct record *out)
{
    struct row row;
    struct error damage;

    if (!tally->is_chosen || row_decode(tally->newest.row, read->results, &row, &damage) < 0 ||
        !ballot_equal(row.ballot, tally->newest.ballot))
        return false;
    *out = row.record;
    out->eager_bytes = tally->newest.bytes;
    return !(read->flags & MESSAGE_EAGER) || out->eager_page == 0 || out->eager_bytes.size > 0;
}

static void start_tallies(struct many_read *read, const struct record_key *keys)
{
    const struct partition_map *map = read->op->map;

    read->tallies = ARENA_ARRAY(&read->scratch, struct key_tally, read->count);
    for (size_t i = 0; i < read->count; i++) {
        struct key_tally *tally = &read->tallies[i];

        read->op->key.size = 0;
        row_key_add(&read->op->key, &keys[i]);
        tally->key = arena_copy(&read->scratch, buffer_slice(&read->op->key));
        voters_init(&tally->voters, &map->partitions[row_key_partition(tally->key, map->count)]);
    }
}

int register_read_many(struct register_caller *caller, const struct record_key *keys, size_t count,
                       unsigned flags, size_t bytes_max, struct arena *arena, struct record *out,
                       struct error *err)
{
    SCOPED(operation) op;
    SCOPED(many_read) read = {0};
    size_t done = 0, settled_bytes = 0;

    if (operation_init(&op, caller, NULL, err) < 0)
        return err->code;
    for (;;) {
        read = (struct many_read){.op = &op,
                                  .flags = flags & READ_EAGER_PAGE ? MESSAGE_EAGER : 0,
                                  .bytes_max = MIN(bytes_max, READ_MANY_BYTES_MAX),
                                  .results = arena,
                                  .fanout = fanout_new(op.registers->peers),
                                  .count = MIN(count, READ_MANY_KEYS_MAX)};
        start_tallies(&read, keys);
        if (find_chosen_rows(&read, err) == 0)
            break;
        if (operation_retry(&op, err) < 0)
            return err->code;
        many_read_release(&read);
    }
    for (; done < read.count && settled_bytes <= bytes_max; done++) {
        if (take_record(&read, &read.tallies[done], &out[done]))
            continue;
        if (register_read(caller, &keys[done], flags, arena, &out[done], err) < 0)
            return err->code;
        settled_bytes += out[done].value.size + out[done].eager_bytes.size;
    }
    return (int)done;
}
