/* rig.h - real stores, registers and peers in one process, with switches that make stores misbehave. */
#ifndef TESTS_METADATA_RIG_H
#define TESTS_METADATA_RIG_H

#include "metadata/paxos/acceptor.h"
#include "metadata/paxos/registers.h"
#include "tarn/housekeeping.h"
#include "tests/unit/unit.h"

#define RIG_STORES_MAX 6
#define RIG_BUCKET 7

#define assert_ok(call)                                 \
    do {                                                \
        if ((call) < 0)                                 \
            fail_msg("%s: %s", #call, rig.err.message); \
    } while (0)

#define RIG_TEST(name) cmocka_unit_test_teardown(name, rig_teardown)

struct rig_node {
    struct peers *peers;
    struct registers *registers;
    char address[32];
};

struct rig_faults {
    atomic_bool down;            /* calls fail unserved */
    atomic_bool frozen;          /* calls hang until it is cleared */
    atomic_bool deaf;            /* accepts fail unserved */
    atomic_bool deaf_to_notices; /* of chosen tombstones */
    atomic_int mute_accepts;     /* this many accepts take effect, but their replies are lost */
    atomic_uint loss_percent;    /* of requests, and again of replies */
};

/* Store ids are 1 + the index in `stores`, and node ids likewise. */
struct rig {
    char folder[256];
    size_t node_count, store_count;
    struct rig_node nodes[RIG_STORES_MAX];
    struct store *stores[RIG_STORES_MAX];
    struct rig_faults faults[RIG_STORES_MAX];
    atomic_uint served[METHOD_END], rows_sent;
    atomic_size_t deletions_scanned; /* RocksDB's own markers, which scans have stepped over */
    const struct partition_map *_Atomic map;
    atomic_int lost_reply_code;
    bool without_heartbeats; /* else all nodes exchange marks with each map */
    uint64_t seed;
    struct arena arena; /* these two are for the test's main thread */
    struct error err;
};

extern struct rig rig;

/* Stores are dealt to the nodes in turn. Partition p lies on `replicas` stores, from index p on. */
void rig_start(size_t nodes, size_t stores, uint32_t replicas);
int rig_teardown(void **state);
void rig_restart_nodes(void);
/* A copy of the present map with the next revision, to edit and then publish. */
struct partition_map *rig_draft_map(void);
void rig_publish_map(const struct partition_map *map);
/* The marks of one heartbeat and its reply. */
void rig_beat(size_t from, size_t to);
struct store_address rig_address(size_t store);
const char *rig_store_path(size_t store);
struct register_caller rig_caller(size_t node);
/* Below `bound`, from a generator whose state starts as rig.seed or derives from it. */
uint64_t rig_random(uint64_t *state, uint64_t bound);
/* Runs `run` on `count` threads, giving each its index. */
void rig_run_threads(size_t count, void (*run)(size_t index));

struct record_key rig_key(const char *name);
/* A record that counts as one live object of the value's size, or with RIG_MARKER as none. A NULL value
 * deletes. */
#define RIG_MARKER "a delete marker"
int rig_try_put(size_t node, struct slice name, const char *value, struct error *err);
void rig_put(size_t node, const char *name, const char *value);
/* That many names that begin with "a", on many threads. */
void rig_put_and_delete(size_t count);
/* NULL if the record does not exist. */
const char *rig_get(size_t node, const char *name);
/* What one store holds, with no protocol in between. */
struct row rig_row(size_t store, const char *name);
/* Both change the first store, behind the protocol's back. */
void rig_plant_row(const char *name, struct slice encoded);
void rig_damage_row(const char *name);
/* Until the store holds no row of that name where listings look. */
void rig_await_shelved(size_t store, const char *name);
size_t rig_count_keys(size_t store, enum kv_family family);
/* A node that was slow once stays suspect until it answers; in a cluster the heartbeat sees to that. */
void rig_greet_stores(size_t node);
/* Returns once every store holds every change so far. */
void rig_level(void);

#endif
