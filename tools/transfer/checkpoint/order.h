/* order.h - which checkpoint is later than which. Pure.
 *
 * The latest is the one saved last, except that among those saved within a minute of one another the numbers
 * in their names decide. Times alone go wrong when a run is copied, and numbers alone when it is rolled back.
 * So where the two disagree, neither checkpoint is a reason to prune the other. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_ORDER_H
#define TOOLS_TRANSFER_CHECKPOINT_ORDER_H

#include "tarn/base/clock.h"
#include "tarn/base/slice.h"

#define ORDER_CLOSE_MS MINUTE_MS
#define ORDER_NUMBERS_MAX 8

/* What a name says. Scores such as 0.25, and the numbers of ranks and shards, are not among its numbers. */
struct order_name {
    struct slice stem; /* up to the first number; only names with the same stem are compared */
    uint64_t shape;    /* a hash of all but its numbers and scores */
    uint64_t numbers[ORDER_NUMBERS_MAX];
    size_t number_count;
};

struct order_key {
    const char *name;
    bool is_committed, is_file;
    bool is_unfinished; /* what a crash left: resumed from only if there is nothing else */
    int64_t saved_ms, committed_ms;
    /* Set by order_sort. */
    struct order_name parsed;
    bool is_aside; /* kept for use, like "best", and resumed from only if there is nothing else */
};

struct order_name order_parse_name(const char *name);
/* Sorts items of `size` bytes, each of which starts with its key: the latest first, the uncommitted last. */
void order_sort(void *items, size_t count, size_t size);
/* Whether one was saved later, and the other has the higher number. */
bool order_conflicts(const struct order_key *a, const struct order_key *b);
/* Whether `later`, which sorts before `earlier`, leaves no doubt that it takes its place. */
bool order_supersedes(const struct order_key *later, const struct order_key *earlier);

#endif
