/* fetch.h - reads of runs of blocks from single shards, for one request: their calls, their memory, their
 * verification, and what they have shown about drives. Nothing moves between the calls made here. */
#ifndef TARN_BLOB_FETCH_H
#define TARN_BLOB_FETCH_H

#include "server/blob/common.h"

#define FETCH_ATTEMPTS_MAX 4

/* One stripe of one blob. */
struct fetch_source {
    const struct blob *blob;
    struct geometry geometry;
    struct stripe stripe;
};

/* Zeroed, it is closed. It must not move while open. */
struct fetch {
    const struct fetch_source *source;
    uint32_t shard;
    uint32_t blocks;        /* a run of the unit's */
    uint32_t good;          /* those of them that are verified, or were computed from verified ones */
    uint64_t ahead, behind; /* see struct shard_read */

    uint8_t *room;
    struct chunk *chunk; /* holds the room, unless that is in the fetcher's reserve */

    bool pending;
    bool late; /* pending, but no longer counted on */
    uint32_t attempts;
    int failure; /* of the last attempt; ERR_CORRUPT if a block failed its checksum */
    uint32_t node;
    int64_t started_us; /* on the fetcher's clock */
    size_t tag;
};

/* How promising a shard is, best first. */
enum prospect {
    PROSPECT_LOCAL,
    PROSPECT_REMOTE,
    PROSPECT_NEAR_TROUBLE, /* another drive of its node has let us down */
    PROSPECT_SLOW,
    PROSPECT_AWAY,
    PROSPECT_NONE,
};

struct doubt {
    uint32_t drive, node;
    int64_t until_ms;
};

struct fetcher {
    struct session *session;
    struct peers *peers;
    struct pool *pool;
    struct fanout *fanout;
    VECTOR(struct fetch *) pending;
    size_t next_tag;

    /* The memory that the request waited for. It is carved up in order, and is whole again once unused. */
    struct chunk *reserve;
    size_t reserve_used, reserve_users;

    /* Its clock runs only while it waits: a call does not move, and so is not late, while a client dawdles.
     */
    int64_t waited_us;
    int64_t typical_us, longest_us;

    struct doubt doubts[16];
    size_t next_doubt;
    const struct blob *damaged_blob;
    struct error last_failure;
};

void fetcher_init(struct fetcher *fetcher, struct session *session);
/* Every fetch must be closed. */
void fetcher_release(struct fetcher *fetcher);
/* Makes the reserve at least this large, which may wait for the pool. Every fetch must be closed. */
int fetcher_reserve(struct fetcher *fetcher, size_t size, struct error *err) MUST_CHECK;
/* Waits up to `wait_ms` for a fetch to end, and takes in all that have. False if none did. */
bool fetcher_wait(struct fetcher *fetcher, int64_t wait_ms);
enum prospect fetcher_prospect(const struct fetcher *fetcher, const struct blob *blob, uint32_t shard);

/* Finds room for the blocks. False if that would fill the pool above `pool_percent_max`. */
bool fetch_open(struct fetcher *fetcher, struct fetch *fetch, const struct fetch_source *source,
                uint32_t shard, uint32_t blocks, unsigned pool_percent_max) MUST_CHECK;
/* Asks for all its blocks; it must have no good ones. It may have failed already on return. */
void fetch_start(struct fetcher *fetcher, struct fetch *fetch);
/* Marks a pending fetch as late if it is. Returns how long until it will be, or 0. */
int64_t fetch_check_late(struct fetcher *fetcher, struct fetch *fetch);
/* After this nothing more lands in its room. */
void fetch_cancel(struct fetcher *fetcher, struct fetch *fetch);
void fetch_close(struct fetcher *fetcher, struct fetch *fetch);

/* Whether asking again is pointless. */
bool fetch_met_damage(const struct fetch *fetch);
uint8_t *fetch_frame(const struct fetch *fetch, uint32_t block);

#endif
