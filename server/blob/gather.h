/* gather.h - gets wanted blocks of one stripe's shards by whatever means there are.
 *
 * Each wanted run, a "piece", is read from its own shard where that looks promising. Blocks that do not come
 * that way are computed, each from any k shards that have it good: first from the other pieces, and for the
 * rest from "helpers", which are read for that purpose alone. Copies are the case of k = 1. */
#ifndef TARN_BLOB_GATHER_H
#define TARN_BLOB_GATHER_H

#include "server/blob/fetch.h"

/* It must not move while it has pieces. */
struct gather {
    struct fetcher *fetcher;
    struct fetch_source source;
    uint32_t count;
    struct fetch *pieces, *helpers; /* by shard */
    uint64_t ahead, behind;         /* see struct shard_read */
};

void gather_init(struct gather *gather, struct fetcher *fetcher, const struct fetch_source *source);
/* Closes every piece and helper. */
void gather_clear(struct gather *gather);
void gather_release(struct gather *gather);

/* Adds a piece, and starts reading it. False as for fetch_open. */
bool gather_want(struct gather *gather, uint32_t shard, uint32_t blocks,
                 unsigned pool_percent_max) MUST_CHECK;
bool gather_has(const struct gather *gather, uint32_t shard);
/* Whether some piece waits for other shards than its own. */
bool gather_in_trouble(const struct gather *gather);

enum gather_state {
    GATHER_GOING,         /* all is there, or on its way */
    GATHER_LACKS_MEMORY,  /* a helper found no room */
    GATHER_LACKS_SOURCES, /* all that can be asked for was */
};

/* Computes what can be computed, and starts the helpers for the rest. It does not block. */
enum gather_state gather_advance(struct gather *gather, unsigned pool_percent_max);

/* Waits for the next change, for a piece that is not there yet. It hedges around late shards and tries
 * unreachable ones again. Call gather_advance first, each time; `state` is its result. `since_us` is the
 * fetcher's clock when the wait for this piece began. It fails when nothing is left to hope for. */
int gather_wait(struct gather *gather, enum gather_state state, int64_t since_us,
                struct error *err) MUST_CHECK;

#endif
