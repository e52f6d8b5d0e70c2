/* usage.c - a bucket's totals: for each partition and counter, the median of what its stores say. */
#include "metadata/paxos/cover.h"
#include "tarn/base/bytes.h"

struct census {
    struct cover cover;
    struct arena arena;
    struct message *replies; /* by the cover's index; their items ascend by partition */
    size_t *next;
};

static void census_release(struct census *census)
{
    cover_release(&census->cover);
    arena_release(&census->arena);
}

/* Partitions must be asked for in ascending order. */
static struct usage counters_of(struct census *census, size_t store, uint32_t partition)
{
    const struct message *reply = &census->replies[store];
    size_t *next = &census->next[store];
    struct usage usage = {0};

    while (*next < reply->items.count && reply->items.items[*next].number < partition)
        (*next)++;
    if (*next == reply->items.count || reply->items.items[*next].number != partition)
        return usage;
    struct slice packed = reply->items.items[*next].bytes;
    for (size_t i = 0; i < MIN(USAGE_COUNTERS, packed.size / 8); i++)
        usage.of[i] = load_le64(packed.data + 8 * i);
    return usage;
}

/* Of two in the middle, the higher. */
static uint64_t median(const struct usage *answers, size_t count, size_t counter)
{
    uint64_t best = 0;

    for (size_t i = 0; i < count; i++) {
        size_t below = 0;

        for (size_t other = 0; other < count; other++)
            below += answers[other].of[counter] < answers[i].of[counter];
        if (below <= count / 2)
            best = MAX(best, answers[i].of[counter]);
    }
    return best;
}

static void add_partition(struct census *census, uint32_t index, struct usage *total)
{
    const struct cover_partition *partition = &census->cover.partitions[index];
    struct usage answers[VOTERS_MAX];
    size_t count = 0;

    for (size_t i = 0; i < partition->voters.count; i++)
        if ((partition->voters.current & VOTER(i)) && census->cover.stores.items[partition->stores[i]].ready)
            answers[count++] = counters_of(census, partition->stores[i], index);
    for (size_t counter = 0; counter < USAGE_COUNTERS; counter++)
        total->of[counter] += median(answers, count, counter);
}

static int take_census(struct operation *op, struct usage *out, struct error *err)
{
    SCOPED(census) census = {0};
    struct message request = {.key = buffer_slice(&op->key)};

    cover_init(&census.cover, op->registers, op->map);
    census.replies = ARENA_ARRAY(&census.arena, struct message, census.cover.stores.count);
    census.next = ARENA_ARRAY(&census.arena, size_t, census.cover.stores.count);
    if (cover_ask_all(&census.cover, op, METHOD_USAGE, &request, &census.arena, census.replies, err) < 0)
        return err->code;
    *out = (struct usage){0};
    for (uint32_t i = 0; i < op->map->count; i++)
        add_partition(&census, i, out);
    return 0;
}

int register_usage(struct register_caller *caller, uint64_t bucket, struct usage *out, struct error *err)
{
    SCOPED(operation) op;

    if (operation_init(&op, caller, &(struct record_key){.bucket = bucket}, err) < 0)
        return err->code;
    while (take_census(&op, out, err) < 0)
        if (operation_retry(&op, err) < 0)
            return err->code;
    return 0;
}
