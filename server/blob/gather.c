#include "server/blob/gather.h"

#include <stdlib.h>
#include <string.h>

#define RETRY_PAUSE_MS 25
#define WAIT_SLICE_MS SECOND_MS

void gather_init(struct gather *gather, struct fetcher *fetcher, const struct fetch_source *source)
{
    uint32_t count = source->geometry.k + source->geometry.m;
    struct fetch *fetches = NEW_ARRAY(struct fetch, 2 * (size_t)count);

    *gather = (struct gather){
        .fetcher = fetcher,
        .source = *source,
        .count = count,
        .pieces = fetches,
        .helpers = fetches + count,
    };
}

/* The helpers follow the pieces in one array. */
static struct fetch *fetches_end(const struct gather *gather)
{
    return gather->helpers + gather->count;
}

void gather_clear(struct gather *gather)
{
    for (struct fetch *fetch = gather->pieces; fetch < fetches_end(gather); fetch++)
        fetch_close(gather->fetcher, fetch);
}

void gather_release(struct gather *gather)
{
    gather_clear(gather);
    free(gather->pieces);
}

static enum prospect prospect_of(const struct gather *gather, uint32_t shard)
{
    return fetcher_prospect(gather->fetcher, gather->source.blob, shard);
}

/* Whether the helpers only stand in for a drive that is late, and may well serve the next stripe itself. */
static bool is_hedging(const struct gather *gather)
{
    for (uint32_t shard = 0; shard < gather->count; shard++)
        if (gather->pieces[shard].room &&
            (gather->pieces[shard].failure < 0 || prospect_of(gather, shard) >= PROSPECT_AWAY))
            return false;
    return true;
}

static void start(struct gather *gather, struct fetch *fetch)
{
    /* The reader of a contiguous blob has no other use for what a helper's drive would read ahead. */
    bool in_vain = gather->source.geometry.contiguous && fetch >= gather->helpers && is_hedging(gather);

    if (!in_vain && mask_end(fetch->blocks) == stripe_block_count(&gather->source.stripe))
        fetch->ahead = gather->ahead;
    if (fetch < gather->helpers && mask_first(fetch->blocks) == 0)
        fetch->behind = gather->behind;
    fetch_start(gather->fetcher, fetch);
}

bool gather_want(struct gather *gather, uint32_t shard, uint32_t blocks, unsigned pool_percent_max)
{
    struct fetch *piece = &gather->pieces[shard];

    if (!fetch_open(gather->fetcher, piece, &gather->source, shard, blocks, pool_percent_max))
        return false;
    if (prospect_of(gather, shard) < PROSPECT_SLOW)
        start(gather, piece);
    return true;
}

bool gather_has(const struct gather *gather, uint32_t shard)
{
    const struct fetch *piece = &gather->pieces[shard];

    return piece->room && piece->good == piece->blocks;
}

/* ---- Taking stock: all of these are masks of blocks ---- */

static uint32_t expected_of(const struct fetch *fetch)
{
    return fetch->pending && !fetch->late ? fetch->blocks : fetch->good;
}

static uint32_t lacking_in(const struct fetch *piece)
{
    return piece->blocks & ~expected_of(piece);
}

static uint32_t lacking_blocks(const struct gather *gather)
{
    uint32_t lacking = 0;

    for (uint32_t shard = 0; shard < gather->count; shard++)
        lacking |= lacking_in(&gather->pieces[shard]);
    return lacking;
}

bool gather_in_trouble(const struct gather *gather)
{
    return lacking_blocks(gather) != 0;
}

/* Those of `blocks` that fewer than k shards have good, or are expected to. */
static uint32_t short_blocks(const struct gather *gather, uint32_t blocks)
{
    uint32_t found = 0;

    for (; blocks != 0; blocks &= blocks - 1) {
        uint32_t bit = mask_bit(mask_first(blocks));
        uint32_t sources = 0;

        for (uint32_t shard = 0; shard < gather->count; shard++)
            sources +=
                ((expected_of(&gather->pieces[shard]) | expected_of(&gather->helpers[shard])) & bit) != 0;
        if (sources < gather->source.geometry.k)
            found |= bit;
    }
    return found;
}

/* One run that covers every piece in trouble, so that a helper is seldom read twice. */
static uint32_t helper_blocks(const struct gather *gather)
{
    uint32_t blocks = 0;

    for (uint32_t shard = 0; shard < gather->count; shard++)
        if (lacking_in(&gather->pieces[shard]))
            blocks |= gather->pieces[shard].blocks;
    return mask_range(mask_first(blocks), mask_end(blocks));
}

/* ---- Computing ---- */

/* Points `frames` at up to k good copies of the block, and returns their shards. */
static uint32_t find_sources(const struct gather *gather, uint32_t block, uint8_t *frames[])
{
    uint32_t sources = 0;

    for (struct fetch *fetch = gather->pieces; fetch < fetches_end(gather); fetch++) {
        if ((fetch->good & mask_bit(block)) && mask_count(sources) < gather->source.geometry.k) {
            sources |= mask_bit(fetch->shard);
            frames[fetch->shard] = fetch_frame(fetch, block);
        }
    }
    return sources;
}

static void compute_block(struct gather *gather, uint32_t block, struct coder *coder)
{
    const struct geometry *geometry = &gather->source.geometry;
    uint8_t *frames[ERASURE_SHARDS_MAX];
    uint32_t sources = find_sources(gather, block, frames);
    uint32_t targets = 0;

    if (mask_count(sources) < geometry->k)
        return;
    for (uint32_t shard = 0; shard < gather->count; shard++) {
        struct fetch *piece = &gather->pieces[shard];

        if (!(lacking_in(piece) & mask_bit(block)))
            continue;
        fetch_cancel(gather->fetcher, piece);
        piece->good |= mask_bit(block);
        if (sources & mask_bit(shard)) {
            /* Its own shard gave it after all, as the helper of another piece. */
            memcpy(fetch_frame(piece, block), frames[shard],
                   stripe_block_bytes(&gather->source.stripe, block));
        } else {
            frames[shard] = fetch_frame(piece, block);
            targets |= mask_bit(shard);
        }
    }
    if (coder->sources != sources || coder->targets != targets)
        coder_init(coder, geometry->k, geometry->m, sources, targets);
    coder_run(coder, frames, stripe_block_bytes(&gather->source.stripe, block));
}

/* Computing into a piece ends its own call and bars another, so it waits until every lacking block can be
 * computed: a late shard may be the only hope for some of them. */
static bool compute_if_possible(struct gather *gather, uint32_t lacking)
{
    uint8_t *frames[ERASURE_SHARDS_MAX];
    struct coder coder;

    for (uint32_t rest = lacking; rest != 0; rest &= rest - 1)
        if (mask_count(find_sources(gather, mask_first(rest), frames)) < gather->source.geometry.k)
            return false;
    coder.sources = coder.targets = 0;
    for (uint32_t rest = lacking; rest != 0; rest &= rest - 1)
        compute_block(gather, mask_first(rest), &coder);
    return true;
}

/* ---- Asking other shards ---- */

/* The fetch that would ask this shard for some of `blocks` for the first time, or NULL. */
static struct fetch *untried_fetch(struct gather *gather, uint32_t shard, uint32_t blocks)
{
    struct fetch *piece = &gather->pieces[shard];
    struct fetch *helper = &gather->helpers[shard];

    if (piece->attempts == 0 && (piece->blocks & ~piece->good & blocks))
        return piece;
    return blocks & ~(piece->blocks | helper->blocks) ? helper : NULL;
}

/* A piece's own shard is as good as k others, so it goes before helpers that are no more promising. */
static bool choose_shard(struct gather *gather, uint32_t blocks, uint32_t *out)
{
    unsigned best = 2 * PROSPECT_NONE;

    for (uint32_t shard = 0; shard < gather->count; shard++) {
        const struct fetch *fetch = untried_fetch(gather, shard, blocks);

        if (!fetch)
            continue;

        unsigned rank = 2 * prospect_of(gather, shard) + (fetch == &gather->helpers[shard]);

        if (rank < best) {
            best = rank;
            *out = shard;
        }
    }
    return best < 2 * PROSPECT_NONE;
}

enum gather_state gather_advance(struct gather *gather, unsigned pool_percent_max)
{
    uint32_t lacking = lacking_blocks(gather);
    uint32_t wanting;
    uint32_t shard = 0;

    if (lacking == 0 || compute_if_possible(gather, lacking))
        return GATHER_GOING;
    while ((wanting = short_blocks(gather, lacking_blocks(gather))) != 0) {
        if (!choose_shard(gather, wanting, &shard))
            return GATHER_LACKS_SOURCES;

        struct fetch *fetch = untried_fetch(gather, shard, wanting);

        if (fetch == &gather->helpers[shard]) {
            fetch_close(gather->fetcher, fetch);
            if (!fetch_open(gather->fetcher, fetch, &gather->source, shard, helper_blocks(gather),
                            pool_percent_max))
                return GATHER_LACKS_MEMORY;
        }
        start(gather, fetch);
    }
    /* Asking a piece's own shard may have left only blocks that are at hand. */
    compute_if_possible(gather, lacking_blocks(gather));
    return GATHER_GOING;
}

/* ---- Waiting ---- */

static bool may_retry(const struct fetch *fetch)
{
    return fetch->failure < 0 && !fetch_met_damage(fetch) && fetch->good == 0 &&
           fetch->attempts < FETCH_ATTEMPTS_MAX;
}

/* After a pause that grows with the attempts; other calls move meanwhile. */
static bool retry_unreachable(struct gather *gather)
{
    uint32_t attempts = 0;

    for (struct fetch *fetch = gather->pieces; fetch < fetches_end(gather); fetch++)
        if (may_retry(fetch))
            attempts = MAX(attempts, fetch->attempts);
    if (attempts == 0)
        return false;

    int64_t pause_ms = (int64_t)RETRY_PAUSE_MS * attempts * attempts;

    if (gather->fetcher->pending.count == 0)
        clock_sleep_us(pause_ms * 1000);
    else if (fetcher_wait(gather->fetcher, pause_ms))
        return true;
    for (struct fetch *fetch = gather->pieces; fetch < fetches_end(gather); fetch++)
        if (may_retry(fetch))
            start(gather, fetch);
    return true;
}

/* The blob counts as corrupt only if every shard that failed was seen to be damaged. */
static int explain_loss(const struct gather *gather, struct error *err)
{
    int code = ERR_CORRUPT;

    for (struct fetch *fetch = gather->pieces; fetch < fetches_end(gather); fetch++)
        if (fetch->failure < 0 && !fetch_met_damage(fetch) && code != ERR_BUSY)
            code = fetch->failure == ERR_BUSY ? ERR_BUSY : ERR_UNAVAILABLE;
    return error_set(err, code, "fewer than %u of the blob's %u shards can be read near byte %llu: %s",
                     gather->source.geometry.k, gather->count,
                     (unsigned long long)gather->source.stripe.offset,
                     gather->fetcher->last_failure.code ? gather->fetcher->last_failure.message
                                                        : "the others are missing");
}

int gather_wait(struct gather *gather, enum gather_state state, int64_t since_us, struct error *err)
{
    int64_t wait_ms = WAIT_SLICE_MS;
    bool any_pending = false;

    if (gather->fetcher->waited_us - since_us > SHARD_WAIT_MS * 1000)
        return error_set(err, ERR_UNAVAILABLE, "the blob's drives did not answer within %lld seconds",
                         SHARD_WAIT_MS / SECOND_MS);
    for (struct fetch *fetch = gather->pieces; fetch < fetches_end(gather); fetch++) {
        any_pending |= fetch->pending;
        if (fetch->pending && !fetch->late) {
            int64_t left_ms = fetch_check_late(gather->fetcher, fetch);

            wait_ms = MIN(wait_ms, left_ms);
        }
    }
    if (state == GATHER_LACKS_SOURCES && retry_unreachable(gather))
        return 0;
    if (!any_pending)
        return state == GATHER_LACKS_MEMORY ? error_set(err, ERR_BUSY, "no memory to reconstruct a blob")
                                            : explain_loss(gather, err);
    fetcher_wait(gather->fetcher, wait_ms);
    return 0;
}
