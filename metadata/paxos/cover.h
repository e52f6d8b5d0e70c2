/* cover.h - questions about a range of keys, which need an answer from a quorum of every partition. */
#ifndef METADATA_PAXOS_COVER_H
#define METADATA_PAXOS_COVER_H

#include "metadata/paxos/poll.h"

struct cover_store {
    struct store_address address;
    enum reach reach;
    bool wanted; /* one of the stores that are relied on; together they cover every partition */
    bool ready;  /* the user has its answer; the user sets and clears this */
};

struct cover_partition {
    struct voters voters;
    uint32_t stores[VOTERS_MAX]; /* each voter's index in the cover */
};

struct cover {
    const struct partition_map *map;
    VECTOR(struct cover_store) stores;
    struct cover_partition *partitions;
};

/* Wants every store that seems to be in reach. */
void cover_init(struct cover *cover, struct registers *registers, const struct partition_map *map);
/* Wants as few as will do. */
void cover_narrow(struct cover *cover);
void cover_release(struct cover *cover);

struct cover_question {
    enum record_method method;
    void (*compose)(void *context, size_t store, struct message *request);
    /* It takes the reply with registers_receive. If it leaves the store unready, that is asked again. */
    int (*receive)(void *context, size_t store, const struct peer_result *result, struct error *err);
    void *context;
};

/* Succeeds once every wanted store is ready. It may want other stores in place of slow or failed ones. */
int cover_gather(struct cover *cover, struct operation *op, const struct cover_question *question,
                 struct error *err) MUST_CHECK;
/* The same for one request to all. `replies` is by the cover's index, and empty where none came. */
int cover_ask_all(struct cover *cover, struct operation *op, enum record_method method,
                  const struct message *request, struct arena *arena, struct message *replies,
                  struct error *err) MUST_CHECK;

#endif
