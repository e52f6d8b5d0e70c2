/* sweep.c - walks over the rows of all stores side by side, and levels those that differ. A difference only
 * names a key: catching up is a read, so no row is copied past a promise. */
#include "metadata/paxos/poll.h"
#include "tarn/base/clock.h"
#include "tarn/housekeeping.h"

#define BATCH_ROWS 1024
#define BATCH_BYTES (512 * KIB)
#define CALL_TIMEOUT_MS (5 * SECOND_MS)

struct source {
    struct store_address address;
    bool answered;
    struct message batch;
    size_t next;
};

struct step {
    struct register_caller *caller;
    struct record_sweep *sweep;
    const struct partition_map *map;
    struct arena arena;
    VECTOR(struct source) sources;
    struct slice end; /* every source that answered has given all of its rows below this */
};

static void step_release(struct step *step)
{
    arena_release(&step->arena);
}

void record_sweep_release(struct record_sweep *sweep)
{
    buffer_release(&sweep->position);
}

static struct source *source_of(struct step *step, struct store_address address)
{
    for (size_t i = 0; i < step->sources.count; i++)
        if (step->sources.items[i].address.store == address.store)
            return &step->sources.items[i];

    struct source *source = ARENA_PUSH(&step->arena, &step->sources);
    source->address = address;
    return source;
}

/* ---- Fetching ---- */

static void find_sources(struct step *step)
{
    for (uint32_t i = 0; i < step->map->count; i++) {
        struct voters voters;

        if (!partition_set_has(&step->sweep->partitions, i))
            continue;
        voters_init(&voters, &step->map->partitions[i]);
        for (size_t voter = 0; voter < voters.count; voter++)
            source_of(step, voters.addresses[voter]);
    }
}

/* Only an old catalog fails the step. Any other trouble is that store's alone. */
static int fetch(struct step *step, struct source *source, struct error *err)
{
    const struct partition_set *wanted = &step->sweep->partitions;
    struct store_call call = {.address = source->address,
                              .method = METHOD_SCAN,
                              .revision = step->map->revision,
                              .deadline_ms = clock_monotonic_ms() + CALL_TIMEOUT_MS};
    struct message request = {.flags = MESSAGE_SKIP_SHELF,
                              .key = buffer_slice(&step->sweep->position),
                              .end = step->end,
                              .row = slice_of(wanted->bits, sizeof wanted->bits),
                              .rows_max = BATCH_ROWS,
                              .bytes_max = BATCH_BYTES};

    if (registers_call(step->caller->registers, &call, &request, &step->arena, &source->batch, err) < 0)
        return err->code == ERR_STALE || err->code == ERR_CANCELLED ? err->code : 0;
    for (size_t i = 0; i < source->batch.items.count; i++)
        if (!row_key_is_valid(source->batch.items.items[i].key))
            return 0;
    source->answered = true;
    if (source->batch.key.size > 0)
        step->end = source->batch.key;
    return 0;
}

/* Local stores go first: they hold the most of this node's share, and so say how far the others need go. */
static int fetch_all(struct step *step, struct error *err)
{
    for (enum reach reach = REACH_LOCAL; reach <= REACH_REMOTE; reach++)
        for (size_t i = 0; i < step->sources.count; i++) {
            struct source *source = &step->sources.items[i];

            if (!source->answered && registers_reach(step->caller->registers, source->address) == reach &&
                fetch(step, source, err) < 0)
                return err->code;
        }
    return 0;
}

static unsigned answered_voters(struct step *step, const struct voters *voters)
{
    unsigned answered = 0;

    for (size_t i = 0; i < voters->count; i++)
        answered |= source_of(step, voters->addresses[i])->answered ? VOTER(i) : 0;
    return answered;
}

static void note_absences(struct step *step)
{
    for (uint32_t i = 0; i < step->map->count; i++) {
        struct voters voters;

        if (!partition_set_has(&step->sweep->partitions, i))
            continue;
        voters_init(&voters, &step->map->partitions[i]);

        unsigned answered = answered_voters(step, &voters);
        step->sweep->missed_store |= answered != VOTER(voters.count) - 1;
        step->sweep->missed_quorum |= !voters_have_quorum(&voters, answered);
    }
}

/* ---- Comparing ---- */

static const struct item *head_of(const struct source *source)
{
    return source->answered && source->next < source->batch.items.count
               ? &source->batch.items.items[source->next]
               : NULL;
}

/* The step's end, once no key is left below that. */
static struct slice lowest_key(const struct step *step)
{
    struct slice lowest = step->end;

    for (size_t i = 0; i < step->sources.count; i++) {
        const struct item *head = head_of(&step->sources.items[i]);

        if (head && slice_compare(head->key, lowest) < 0)
            lowest = head->key;
    }
    return lowest;
}

struct comparison {
    struct voters voters;
    unsigned answered;
    struct slice rows[VOTERS_MAX]; /* empty where a store has none */
};

static unsigned holders_of(const struct comparison *comparison, struct slice row)
{
    unsigned same = 0;

    for (size_t i = 0; i < comparison->voters.count; i++)
        same |= slice_equal(comparison->rows[i], row) ? VOTER(i) : 0;
    return same & comparison->answered;
}

/* Stores drop a tombstone one after the other, and those that have it see to the rest. */
static bool is_deleted_everywhere(const struct comparison *comparison, struct arena *arena)
{
    for (size_t i = 0; i < comparison->voters.count; i++) {
        struct error damaged;
        struct row row;

        if (row_decode(comparison->rows[i], arena, &row, &damaged) < 0 || row.record.exists ||
            row.record.due != 0)
            return false;
    }
    return true;
}

static void level(struct step *step, const struct record_key *key, const struct comparison *comparison)
{
    unsigned behind = comparison->answered;

    for (size_t i = 0; i < comparison->voters.count; i++) {
        unsigned holders = holders_of(comparison, comparison->rows[i]);

        if (voters_have_quorum(&comparison->voters, holders))
            behind &= ~holders;
    }
    for (size_t i = 0; i < comparison->voters.count; i++) {
        if (!(behind & VOTER(i)))
            continue;
        if (register_catch_up(step->caller, key, comparison->voters.addresses[i].store,
                              &step->sweep->failure) == 0)
            step->sweep->caught_up++;
        else
            step->sweep->lagging++;
    }
}

static int settle(struct step *step, struct slice row_key, const struct comparison *comparison,
                  struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_sweep *sweep = step->sweep;
    struct record_key key = row_key_parse(row_key);
    struct slice first = comparison->rows[__builtin_ctz(comparison->answered)];
    struct row row = {0};
    int status = 0;

    if (holders_of(comparison, first) == comparison->answered) {
        status = row_decode(first, &arena, &row, &sweep->failure);
    } else if (!is_deleted_everywhere(comparison, &arena)) {
        level(step, &key, comparison);
        status = register_read(step->caller, &key, 0, &arena, &row.record, &sweep->failure);
    }
    sweep->unreadable += status < 0;
    return status == 0 && row.record.exists ? sweep->visit(sweep->context, &key, &row.record, err) : 0;
}

static int take_key(struct step *step, struct slice key, struct error *err)
{
    uint32_t partition = row_key_partition(key, step->map->count);
    struct comparison comparison = {0};

    voters_init(&comparison.voters, &step->map->partitions[partition]);
    for (size_t i = 0; i < step->sources.count; i++) {
        struct source *source = &step->sources.items[i];
        const struct item *head = head_of(source);

        if (!head || !slice_equal(head->key, key))
            continue;
        source->next++;
        int voter = voters_find(&comparison.voters, source->address.store);
        if (voter >= 0)
            comparison.rows[voter] = head->bytes;
    }
    if (!partition_set_has(&step->sweep->partitions, partition))
        return 0;
    comparison.answered = answered_voters(step, &comparison.voters);
    return voters_have_quorum(&comparison.voters, comparison.answered) ? settle(step, key, &comparison, err)
                                                                       : 0;
}

int register_sweep(struct register_caller *caller, struct record_sweep *sweep, struct error *err)
{
    /* Keys start with a bucket's id, and those are given out in order. */
    const struct slice past_all = SLICE("\xff");
    SCOPED(step) step = {.caller = caller, .sweep = sweep, .map = caller->map, .end = past_all};

    find_sources(&step);
    if (fetch_all(&step, err) < 0)
        return err->code == ERR_STALE && caller->refresh(caller, err) >= 0 ? 1 : err->code;
    note_absences(&step);
    for (struct slice key = lowest_key(&step); slice_compare(key, step.end) < 0; key = lowest_key(&step))
        if (take_key(&step, key, err) < 0)
            return err->code;
    sweep->position.size = 0;
    buffer_add(&sweep->position, step.end);
    return !slice_equal(step.end, past_all);
}
