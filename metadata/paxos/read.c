/* read.c - finds a key's chosen row. It writes only if the stores disagree, and takes a ballot of its own
 * only as a last resort, since that can defeat a writer. */
#include "metadata/paxos/proposer.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"
#include "tarn/housekeeping.h"

/* A promise this fresh probably belongs to a writer, who will settle the key if it is left alone. */
#define LIVE_PROMISE_US 200000
#define YIELDS_MAX 4
#define CONFIRM_PARTITIONS_MAX 16

static int settle_by_round(struct operation *op, struct arena *arena, struct quorum_view *out,
                           struct error *err)
{
    struct slice key = buffer_slice(&op->key);
    SCOPED(key_lock) among_readers = {0};
    SCOPED(key_lock) among_rounds = {0};

    if (!key_lock_take(&among_readers, &op->registers->readers, key, op->deadline_ms))
        return error_set(err, ERR_BUSY, "too many readers wait for the record");
    /* This read may be inside a change, and the lock's holder may be waiting for that one's key. So it goes
     * on without the lock if it must. */
    key_lock_take(&among_rounds, &op->registers->rounds, key, clock_monotonic_ms() + PATIENCE_MS);
    if (quorum_read(op, false, arena, out, err) < 0)
        return err->code;
    if (out->chosen)
        return 0;
    struct ballot ballot = registers_new_ballot(op->registers, 0);
    if (quorum_prepare(op, ballot, arena, out, err) < 0)
        return err->code;
    return out->chosen ? 0 : quorum_write_back(op, out, ballot, err);
}

/* A round that the damaged store takes no part in deciding, but must accept. */
static int heal(struct operation *op, struct arena *arena, struct quorum_view *out, struct error *err)
{
    struct ballot ballot = registers_new_ballot(op->registers, 0);
    uint32_t damaged = op->required_store;

    op->required_store = 0;
    int status = quorum_prepare(op, ballot, arena, out, err);
    op->required_store = damaged;
    if (status < 0 || quorum_write_back(op, out, ballot, err) < 0)
        return err->code;
    log_warning("a record was damaged in store %u, and has been restored from the others", damaged);
    return 0;
}

static int find_chosen_row(struct operation *op, bool eager, struct arena *arena, struct quorum_view *out,
                           struct error *err)
{
    op->required_is_damaged = false;
    if (quorum_read(op, eager, arena, out, err) < 0)
        return op->required_is_damaged ? heal(op, arena, out, err) : err->code;
    if (out->chosen)
        return 0;
    /* It may be from before a re-forming, and then no member ever promised its ballot. */
    if (out->only_joiners && op->map->era != 0)
        return settle_by_round(op, arena, out, err);
    struct proposal resend = {.row = &out->row, .holders = out->holders};
    int status = proposal_accept(op, &resend, err);
    if (status != ERR_CONFLICT)
        return status;
    if (op->contentions < YIELDS_MAX && resend.refused_us + LIVE_PROMISE_US > registers_now_us(op->registers))
        return status;
    return settle_by_round(op, arena, out, err);
}

static int try_read(struct operation *op, bool eager, struct arena *arena, struct record *out,
                    struct error *err)
{
    struct quorum_view view;

    if (find_chosen_row(op, eager, arena, &view, err) < 0)
        return err->code;
    struct record record = view.row.record;
    record.eager_bytes = view.eager_page;
    if (eager && record.eager_page != 0 && !record.eager_bytes.data &&
        page_fetch_current(op, view.holders, record.eager_page, arena, &record.eager_bytes, err) < 0)
        return err->code;
    *out = record;
    return 0;
}

int read_chosen_row(struct operation *op, struct arena *arena, struct row *out, struct error *err)
{
    struct quorum_view view;

    while (find_chosen_row(op, false, arena, &view, err) < 0)
        if (operation_retry(op, err) < 0)
            return err->code;
    *out = view.row;
    return 0;
}

int register_read(struct register_caller *caller, const struct record_key *key, unsigned flags,
                  struct arena *arena, struct record *out, struct error *err)
{
    SCOPED(operation) op;

    if (operation_init(&op, caller, key, err) < 0)
        return err->code;
    while (try_read(&op, flags & READ_EAGER_PAGE, arena, out, err) < 0)
        if (operation_retry(&op, err) < 0)
            return err->code;
    return 0;
}

/* A read whose quorums must include the store. */
int register_catch_up(struct register_caller *caller, const struct record_key *key, uint32_t store_id,
                      struct error *err)
{
    SCOPED(operation) op;
    SCOPED(arena) arena = {0};
    struct row row;

    if (operation_init(&op, caller, key, err) < 0)
        return err->code;
    op.required_store = store_id;
    return read_chosen_row(&op, &arena, &row, err);
}

/* Every quorum has a store that knows the newest catalog, so any partition can tell: each attempt reads a key
 * that no bucket has, in another one. */
int register_confirm_revision(struct register_caller *caller, struct error *err)
{
    SCOPED(operation) op;
    SCOPED(arena) arena = {0};
    struct quorum_view view;

    if (operation_init(&op, caller, NULL, err) < 0)
        return err->code;
    for (unsigned partitions = 1;; partitions++) {
        uint64_t name = random_u64();

        op.key.size = 0;
        row_key_add(&op.key, &(struct record_key){.name = slice_of(&name, sizeof name)});
        int status = quorum_read(&op, false, &arena, &view, err);
        if (status == 0)
            return 0;
        bool try_another = status == ERR_UNAVAILABLE && partitions < CONFIRM_PARTITIONS_MAX &&
                           clock_monotonic_ms() < op.deadline_ms;
        if (!try_another && operation_retry(&op, err) < 0)
            return err->code;
    }
}
