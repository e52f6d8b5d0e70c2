/* partition.h - which stores vote on which keys. Plain data; the catalog holds the map. */
#ifndef TARN_PARTITION_H
#define TARN_PARTITION_H

#include <stdbool.h>
#include <stdint.h>

#define PARTITION_COUNT 1024
#define REPLICAS_MAX 5

enum partition_hash {
    PARTITION_HASH_XXH3 = 1
};

/* Ids of nodes, stores and drives start at 1 and are never reused. */
struct store_address {
    uint32_t store;
    uint32_t node;
};

struct replica_set {
    uint32_t count;
    struct store_address members[REPLICAS_MAX];
};

/* While a partition moves, `next` is not empty, and a quorum is a majority of both sets. */
struct partition {
    struct replica_set current;
    struct replica_set next;
    /* Re-formed after losing its majority: records may be missing, so their shards must stay. */
    bool reclaim_suspended;
    /* And none of its stores was left, so the rows of those that had it earlier count again. */
    bool emptied;
    /* Unless 0: a survivor is left, and the rows of others count again if their ballots are later than this.
     * An earlier row may be one whose tombstone has been dropped. */
    uint64_t salvage_after_us;
};

/* Zeroed, it is empty. It travels as these bytes. */
struct partition_set {
    uint8_t bits[PARTITION_COUNT / 8];
};

static inline bool partition_set_has(const struct partition_set *set, uint32_t partition)
{
    return partition < PARTITION_COUNT && (set->bits[partition / 8] >> partition % 8 & 1);
}

static inline void partition_set_add(struct partition_set *set, uint32_t partition)
{
    if (partition < PARTITION_COUNT)
        set->bits[partition / 8] |= (uint8_t)(1U << partition % 8);
}

struct partition_map {
    uint64_t revision; /* the catalog's */
    enum partition_hash hash;
    uint32_t count;
    struct partition *partitions;

    uint64_t move_id; /* of the move that is under way, or was last; never reused */
    bool move_fenced; /* floor_us is past every vote from before that move */
    /* Every store that serves under this map refuses ballots up to this, for good. It never falls. */
    uint64_t floor_us;
    /* A new id at each re-forming; 0 before the first. Ballots order a key's changes only within one era,
     * since the stores that knew the highest may be gone. */
    uint64_t era;
};

/* As the salvage_after_us of an emptied partition, during the move that follows a recovery. Any one journal
 * may be the only one with a write, so a quorum is then all the stores of both sets. */
#define SALVAGE_FROM_ALL 1

static inline bool partition_hears_all(const struct partition *partition)
{
    return partition->emptied && partition->salvage_after_us == SALVAGE_FROM_ALL;
}

/* Whether a store that joins it may bring rows that no member has. */
static inline bool partition_is_salvaging(const struct partition *partition)
{
    return partition->emptied || partition->salvage_after_us != 0;
}

static inline bool replica_set_has(const struct replica_set *set, uint32_t store)
{
    for (uint32_t i = 0; i < set->count; i++)
        if (set->members[i].store == store)
            return true;
    return false;
}

#endif
