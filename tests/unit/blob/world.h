/* world.h - a model of four nodes with three drives each, linked in place of the cluster, the peers, the
 * shard calls and the clock. Time passes only in waits, so tests of patience are exact on any machine. */
#ifndef TARN_TESTS_BLOB_WORLD_H
#define TARN_TESTS_BLOB_WORLD_H

#include "tarn/blob.h"

/* Drives and nodes count from 1. This is node 1, and drive d is on node (d - 1) % 4 + 1. */
#define WORLD_NODES 4
#define WORLD_DRIVES 12

struct world_drive {
    int failure;       /* what it answers, if not 0 */
    uint32_t busy_for; /* it answers this many calls with ERR_BUSY */
    int64_t latency_ms;
    int64_t hangs_at_ms; /* if not 0, from when on its node tells so */
    bool known_offline;
};

struct world_node {
    bool dead, frozen;
    int64_t latency_ms;
};

struct world_shard {
    uint32_t drive;
    uint8_t *data; /* NULL once it is deleted */
    uint64_t size, written;
    uint64_t expiry_us, attempt;
    bool sealed;
};

struct world {
    struct session session;
    struct arena arena;
    struct pool *pool;
    int64_t now_us;
    struct world_drive drives[WORLD_DRIVES + 1];
    struct world_node nodes[WORLD_NODES + 1];
    VECTOR(struct world_shard) shards; /* by segment */
    bool full;                         /* placement finds no drive with room */
    uint64_t writes, reads, read_bytes;
    uint32_t last_read_drive;
    size_t pool_peak;
};

extern struct world world;

/* For cmocka. The second fails if memory was not given back to the pool. */
int world_setup(void **state);
int world_teardown(void **state);

/* Heals every drive and node, and zeroes the counters. */
void world_heal(void);
void world_set_pool(size_t bytes);
struct world_shard *world_shard(const struct blob *blob, uint32_t index);
size_t world_live_shards(void);

#endif
