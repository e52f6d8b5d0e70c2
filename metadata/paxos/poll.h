/* poll.h - questions to the stores that vote on one key. Sets of voters are bit masks, which mean the same in
 * every poll on that key under one map. */
#ifndef METADATA_PAXOS_POLL_H
#define METADATA_PAXOS_POLL_H

#include "metadata/paxos/operation.h"

#define VOTERS_MAX (2 * REPLICAS_MAX)
#define VOTER(index) (1U << (index))

struct voters {
    struct store_address addresses[VOTERS_MAX];
    size_t count;
    unsigned current, next;
    bool needs_all;
};

void voters_init(struct voters *voters, const struct partition *partition);
/* A majority of the current set and, while the partition moves, of the next. */
/* Its index, or -1 if the store is not one of them. */
int voters_find(const struct voters *voters, uint32_t store);
bool voters_have_quorum(const struct voters *voters, unsigned set);

struct poll {
    struct operation *op;
    enum record_method method;
    struct message request;
    struct voters voters;
    unsigned all, required, local, suspect;
    unsigned asked, pending, failed;
    struct error failure; /* as failure_note keeps it */
    struct fanout *fanout;
};

void poll_init(struct poll *poll, struct operation *op, enum record_method method);
/* Accepts go on in the background; other calls are cancelled. */
void poll_release(struct poll *poll);
bool poll_has_quorum(const struct poll *poll, unsigned set);

/* The most promising voter in `set`, as a set; empty if `set` is. */
unsigned poll_best(const struct poll *poll, unsigned set);
void poll_ask(struct poll *poll, unsigned set);
/* When to stop counting on the pending voters alone. */
int64_t poll_hedge_at_ms(const struct poll *poll);

enum poll_event {
    POLL_REPLY,
    POLL_FAILURE, /* the voter is now in `failed`; a refused ballot is ERR_CONFLICT */
    POLL_SILENCE, /* it is `until_ms` or the deadline, or nothing is pending */
};

struct poll_answer {
    size_t voter;
    struct message reply;
    struct error error;
};

enum poll_event poll_wait(struct poll *poll, int64_t until_ms, struct arena *arena, struct poll_answer *out);
void poll_fail(struct poll *poll, size_t voter, const struct error *failure);
/* The attempt cannot succeed as it stands, or need not: a fresh one has better chances. */
bool poll_is_overtaken(const struct poll *poll);

#endif
