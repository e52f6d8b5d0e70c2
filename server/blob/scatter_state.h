/* scatter_state.h - what a scatter's calls (scatter.c) and its waiting (scatter_await.c) share. */
#ifndef TARN_BLOB_SCATTER_STATE_H
#define TARN_BLOB_SCATTER_STATE_H

#include "server/blob/scatter.h"

/* A write's tag is its shard. */
enum {
    TAG_PROBE = PROFILE_SHARDS_MAX,
    TAG_IGNORED = 2 * PROFILE_SHARDS_MAX,
};

struct unit {
    struct slice frames;
    struct chunk *owner;
};

struct outgoing {
    struct shard_location location; /* drive 0: not written, or given up */
    uint32_t node;
    uint64_t offered, written; /* in stripes; the location is complete once one is written */
    struct unit units[2];      /* by the parity of the stripe's number */
    bool in_flight;
    uint64_t attempt; /* of a first call that has not been answered */
    int64_t sent_ms;
    int64_t resend_ms; /* a full queue is left alone until then */
    uint32_t busy_retries;
    bool probing;
    int64_t probed_ms;
    bool drive_hangs;    /* as the last probe found */
    bool node_is_silent; /* as another shard found out, so that a node is waited for only once */
};

struct scatter {
    struct session *session;
    struct peers *peers;
    struct fanout *fanout;
    struct arena arena;
    struct geometry geometry;
    struct shard_header header;
    uint32_t needed;
    bool may_move, frees_space, kept_memory, finished;
    VECTOR(uint32_t) avoided_drives;
    uint32_t moves;
    int64_t pumped_us;
    int64_t returned_ms; /* from the latest absence */
    int64_t others_ms;   /* the longest that a shard was waited for and came */
    struct error last_failure;
    uint32_t count;
    struct outgoing shards[PROFILE_SHARDS_MAX];
};

/* Goes on without the shard, and frees it on its drive. */
void scatter_give_up(struct scatter *scatter, uint32_t index, const struct error *cause);
/* Starts a shard again on another drive, which is possible while its first unit is still at hand. */
bool scatter_try_to_move(struct scatter *scatter, uint32_t index, bool whole_node);
void scatter_note_node(struct scatter *scatter, uint32_t node, bool silent);
/* The shards that are not given up, and have written at least this many stripes. */
uint32_t scatter_shards_past(const struct scatter *scatter, uint64_t stripes);
int scatter_check_enough_remain(const struct scatter *scatter, struct error *err) MUST_CHECK;
/* Waits for one result, if `until_ms` allows, and takes all that are there. */
void scatter_take_results(struct scatter *scatter, int64_t until_ms);

#endif
