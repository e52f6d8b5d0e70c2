#include "metadata/paxos/operation.h"

#include "tarn/base/clock.h"
#include "tarn/base/random.h"

#define CONTENTIONS_MAX 1000
#define OUTAGES_MAX 4
#define OUTAGE_PAUSE_US 20000
#define BACKOFF_UNIT_US 500
#define BACKOFF_DOUBLINGS_MAX 7U
#define BACKOFF_DOUBLINGS_IN_DOUBT_MAX 4U

int operation_init(struct operation *op, struct register_caller *caller, const struct record_key *key,
                   struct error *err)
{
    *op = (struct operation){.caller = caller,
                             .registers = caller->registers,
                             .map = caller->map,
                             .caught = caller->registers->witness.caught,
                             .deadline_ms = clock_monotonic_ms() + caller->timeout_ms};
    if (!key)
        return 0;
    if (key->name.size > RECORD_NAME_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "a record's name has %zu bytes, more than %d", key->name.size,
                         RECORD_NAME_BYTES_MAX);
    row_key_add(&op->key, key);
    return 0;
}

void operation_release(struct operation *op)
{
    buffer_release(&op->key);
}

/* The first refusal usually means only that this node's clock was behind, and now it is not. */
static void back_off(struct operation *op)
{
    unsigned doublings_max = op->in_doubt ? BACKOFF_DOUBLINGS_IN_DOUBT_MAX : BACKOFF_DOUBLINGS_MAX;

    if (op->contentions > 0)
        clock_sleep_us(
            (int64_t)random_below((uint64_t)BACKOFF_UNIT_US << MIN(op->contentions, doublings_max)));
    op->contentions++;
}

static int refresh_map(struct operation *op, struct error *err)
{
    struct register_caller *caller = op->caller;
    struct error refusal;

    if (caller->map->revision > op->map->revision)
        return 0;
    if (!caller->refresh)
        return err->code;
    if (caller->refresh(caller, &refusal) < 0) {
        *err = refusal;
        return err->code;
    }
    if (caller->map->revision <= op->map->revision)
        back_off(op);
    return 0;
}

int operation_retry(struct operation *op, struct error *err)
{
    switch (err->code) {
    case ERR_STALE:
        if (refresh_map(op, err) < 0)
            return err->code;
        break;
    case ERR_CONFLICT:
    case ERR_BUSY:
        back_off(op);
        break;
    case ERR_UNAVAILABLE:
        if (op->outages == OUTAGES_MAX)
            return err->code;
        clock_sleep_us((int64_t)OUTAGE_PAUSE_US << op->outages++);
        break;
    default:
        return err->code;
    }
    if (clock_monotonic_ms() >= op->deadline_ms || op->contentions > CONTENTIONS_MAX) {
        err->code = err->code == ERR_CONFLICT || err->code == ERR_BUSY ? ERR_BUSY : ERR_UNAVAILABLE;
        return error_wrap(err, "out of time");
    }
    op->map = op->caller->map;
    op->caught = op->registers->witness.caught;
    return 0;
}

int operation_check_witness(const struct operation *op, struct error *err)
{
    if (op->caught != op->registers->witness.caught)
        return error_set(err, ERR_UNAVAILABLE, "a store of this node has forgotten some of its writes");
    return 0;
}

static int weight(int code)
{
    static const int ascending[] = {ERR_NO_SPACE, ERR_BUSY, ERR_CONFLICT, ERR_STALE, ERR_CANCELLED};

    for (size_t i = 0; i < COUNT_OF(ascending); i++)
        if (ascending[i] == code)
            return (int)i + 1;
    return 0;
}

void failure_note(struct error *worst, const struct error *failure)
{
    if (weight(failure->code) >= weight(worst->code))
        *worst = *failure;
}

int failure_report(const struct error *worst, struct error *err)
{
    if (weight(worst->code) > 0)
        return error_set(err, worst->code, "%s", worst->message);
    return error_set(err, ERR_UNAVAILABLE, "too few stores answer: %s",
                     worst->code < 0 ? worst->message : "the time is up");
}

uint32_t register_partition_of(const struct partition_map *map, const struct record_key *key)
{
    SCOPED(buffer) row_key = {0};

    row_key_add(&row_key, key);
    return row_key_partition(buffer_slice(&row_key), map->count);
}
