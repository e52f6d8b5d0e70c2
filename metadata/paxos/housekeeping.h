/* housekeeping.h - the registers' background work. */
#ifndef METADATA_PAXOS_HOUSEKEEPING_H
#define METADATA_PAXOS_HOUSEKEEPING_H

#include "metadata/paxos/poll.h"

/* The most keys in one call to a store. */
#define HOUSEKEEPING_BATCH_KEYS 256

/* A store that had not confirmed an accept when its quorum was complete. Most likely it has by now. */
struct doubt {
    struct store_address address;
    struct slice key;
    struct ballot ballot;
};

/* Its answer, which came later. */
struct confirmation {
    struct ballot ballot;
    uint32_t store;
};

struct doubts {
    struct arena arena;
    VECTOR(struct doubt) list;
    VECTOR(struct confirmation) confirmations; /* of these doubts, or of earlier ones */
    size_t bytes;
    size_t lost; /* for lack of room */
};

/* Chosen tombstones that their stores have yet to be told of. */
struct notice_call {
    struct store_address address;
    struct message request;
};

struct notices {
    struct arena arena;
    VECTOR(struct notice_call) calls;
    size_t count;
    uint64_t revision;
};

/* A walk over one local store's hints or tombstones, which may take several ticks. */
struct pass {
    struct buffer position; /* empty at the start */
    size_t done, left;      /* keys dealt with; keys or stores left for a later pass */
    int64_t due_ms;
};

struct housekeeping {
    struct registers *registers;
    struct ticker *ticker;

    struct mutex doubts_lock;
    struct doubts fresh;

    struct mutex notices_lock;
    struct notices notices;

    struct mutex working; /* guards the rest */
    struct partition_map map;
    struct register_caller caller;
    struct doubts aged;
    struct pass hint_passes[LOCAL_STORES_MAX], tombstone_passes[LOCAL_STORES_MAX];
    int64_t orphan_pages_due_ms;
};

/* ---- housekeeping.c ---- */

int housekeeping_start(struct registers *registers, struct housekeeping **out, struct error *err) MUST_CHECK;
/* NULL is allowed. */
void housekeeping_stop(struct housekeeping *housekeeping);
/* Fails at once for a suspect store. An inspection's reply has an item for each one in the request. */
int housekeeping_call(struct housekeeping *housekeeping, struct store_address address,
                      enum record_method method, struct message *request, struct arena *arena,
                      struct message *reply) MUST_CHECK;
struct voters housekeeping_voters(const struct housekeeping *housekeeping, struct slice key);

/* ---- hints.c ---- */

/* Cheap, and thread-safe. */
void hints_doubt(struct housekeeping *housekeeping, struct store_address address, struct slice key,
                 struct ballot ballot);
/* Spares the check of a doubt. `context` is the housekeeping. */
straggler_listener hints_hear_accept;
/* Checks the doubts that were already there at the last call, and keeps hints for those that hold. */
void hints_resolve_doubts(struct housekeeping *housekeeping);
/* True once the pass has ended; false if it stopped at `until_ms`. */
bool hints_replay(struct housekeeping *housekeeping, struct store *store, struct pass *pass,
                  int64_t until_ms);

/* ---- shelving.c: thread-safe, and it waits for no answer ---- */

/* The tombstone, a key and a ballot, must be chosen. The voters in `set` will be told. */
void shelving_note(struct housekeeping *housekeeping, uint64_t revision, const struct voters *voters,
                   unsigned set, struct item tombstone);
void shelving_send(struct housekeeping *housekeeping);
void notices_release(struct notices *notices);

/* ---- tombstones.c ---- */

/* Drops those up to `cutoff_us`. Returns as hints_replay does. */
bool tombstones_sweep(struct housekeeping *housekeeping, const struct local_store *local, uint64_t cutoff_us,
                      struct pass *pass, int64_t until_ms);

#endif
