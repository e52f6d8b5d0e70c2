/* registers.h - a node's proposer, and its way to the stores. */
#ifndef METADATA_PAXOS_REGISTERS_H
#define METADATA_PAXOS_REGISTERS_H

#include <stdatomic.h>

#include "metadata/paxos/key_lock.h"
#include "metadata/paxos/message.h"
#include "metadata/paxos/witness.h"
#include "tarn/register.h"
#include "tarn/store.h"

#define LOCAL_STORES_MAX 64
/* The longest that an answer is waited for while others could stand in for it. */
#define PATIENCE_MS 40

struct local_store {
    _Atomic uint32_t id; /* a store that has forgotten takes a new one */
    struct store *store;
};

struct route {
    struct registers *registers;
    enum record_method method;
};

struct registers {
    struct peers *peers;
    uint32_t self;
    uint64_t proposer; /* random, so that no two runs of any nodes share a ballot */
    struct route routes[METHOD_END - METHOD_READ];

    struct mutex lock;
    uint64_t time_us;
    int64_t time_read_us; /* on the monotonic clock */

    struct local_store stores[LOCAL_STORES_MAX]; /* only ever appended to */
    atomic_size_t store_count;
    struct witness witness;

    struct key_locks rounds;
    struct key_locks readers; /* of the readers that need a round on a key, one at a time asks for it */
    struct housekeeping *housekeeping;
    struct ticker *ceiling_ticker;
};

/* Later than `after_us`, and than every ballot that this node has made or seen. */
struct ballot registers_new_ballot(struct registers *registers, uint64_t after_us);
void registers_observe(struct registers *registers, uint64_t time_us);

/* Whom to ask first. */
enum reach {
    REACH_LOCAL,
    REACH_REMOTE,
    REACH_SUSPECT,
};
enum reach registers_reach(struct registers *registers, struct store_address address);

struct store_call {
    struct store_address address;
    enum record_method method;
    uint64_t revision;
    int64_t deadline_ms;
    bool run_inline;
    size_t tag;
};

/* Addresses `request` to the store, and starts the call. */
void registers_send(struct registers *registers, struct fanout *fanout, const struct store_call *call,
                    struct message *request);
/* The result's error, or its reply, copied into `arena`. */
int registers_receive(struct registers *registers, const struct peer_result *result, struct arena *arena,
                      struct message *reply, struct error *err) MUST_CHECK;
/* One call, waited for. */
int registers_call(struct registers *registers, const struct store_call *call, struct message *request,
                   struct arena *arena, struct message *reply, struct error *err) MUST_CHECK;

#endif
