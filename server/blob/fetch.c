#include "server/blob/fetch.h"

#include <stdlib.h>

#include "tarn/base/log.h"

/* For how long a drive that was late, or failed, is asked last. */
#define DOUBT_MS (2 * SECOND_MS)

/* Another copy costs one more read, and reconstruction k, so the latter is slower to start. */
#define HEDGE_COPY_MS 40
#define HEDGE_STRIPE_MS 100
#define HEDGE_BYTES_PER_MS (8 * KIB)
#define HEDGE_GUESS_MS_MAX 400
#define HEDGE_STREAM_MS_MAX 1500
/* A background read waits behind the clients', and a hedge would only add to the load. */
#define HEDGE_BACKGROUND_MS (15 * SECOND_MS)

void fetcher_init(struct fetcher *fetcher, struct session *session)
{
    *fetcher = (struct fetcher){
        .session = session,
        .peers = cluster_peers(session->cluster),
        .pool = cluster_pool(session->cluster),
        .fanout = fanout_new(cluster_peers(session->cluster)),
    };
}

void fetcher_release(struct fetcher *fetcher)
{
    fanout_free(fetcher->fanout, STRAGGLERS_CANCEL);
    chunk_unref(fetcher->reserve);
    free(fetcher->pending.items);
}

/* ---- Memory ---- */

int fetcher_reserve(struct fetcher *fetcher, size_t size, struct error *err)
{
    if (fetcher->reserve && fetcher->reserve->size >= size)
        return 0;
    chunk_unref(fetcher->reserve);
    fetcher->reserve = NULL;
    if (pool_take(fetcher->pool, size, MEMORY_WAIT_MS, &fetcher->reserve, err) < 0)
        return error_wrap(err, "no memory to read a blob");
    return 0;
}

static size_t frames_bytes(const struct fetch *fetch)
{
    return stripe_frames_bytes(&fetch->source->stripe, mask_first(fetch->blocks), mask_end(fetch->blocks));
}

bool fetch_open(struct fetcher *fetcher, struct fetch *fetch, const struct fetch_source *source,
                uint32_t shard, uint32_t blocks, unsigned pool_percent_max)
{
    struct fetch opened = {.source = source, .shard = shard, .blocks = blocks};
    size_t size = frames_bytes(&opened);

    if (fetcher->reserve && size <= fetcher->reserve->size - fetcher->reserve_used) {
        opened.room = fetcher->reserve->data + fetcher->reserve_used;
        fetcher->reserve_used += size;
        fetcher->reserve_users++;
    } else {
        opened.chunk = take_spare_memory(fetcher->pool, size, pool_percent_max);
        if (!opened.chunk)
            return false;
        opened.room = opened.chunk->data;
    }
    *fetch = opened;
    return true;
}

void fetch_close(struct fetcher *fetcher, struct fetch *fetch)
{
    if (!fetch->room)
        return;
    fetch_cancel(fetcher, fetch);
    if (fetch->chunk)
        chunk_unref(fetch->chunk);
    else if (--fetcher->reserve_users == 0)
        fetcher->reserve_used = 0;
    *fetch = (struct fetch){0};
}

uint8_t *fetch_frame(const struct fetch *fetch, uint32_t block)
{
    return fetch->room + (block - mask_first(fetch->blocks)) * FRAME_BYTES;
}

/* ---- Whom to ask ---- */

static uint32_t drive_of(const struct fetch *fetch)
{
    return fetch->source->blob->shards[fetch->shard].drive;
}

/* Node 0 casts no doubt on the drive's neighbours. */
static void doubt_drive(struct fetcher *fetcher, uint32_t drive, uint32_t node)
{
    fetcher->doubts[fetcher->next_doubt++ % COUNT_OF(fetcher->doubts)] =
        (struct doubt){drive, node, clock_monotonic_ms() + DOUBT_MS};
}

static void trust_drive(struct fetcher *fetcher, uint32_t drive)
{
    for (size_t i = 0; i < COUNT_OF(fetcher->doubts); i++)
        if (fetcher->doubts[i].drive == drive)
            fetcher->doubts[i] = (struct doubt){0};
}

enum prospect fetcher_prospect(const struct fetcher *fetcher, const struct blob *blob, uint32_t shard)
{
    struct drive_status drive;

    if (blob->shards[shard].drive == 0)
        return PROSPECT_NONE;
    if (!cluster_drive_status(fetcher->session->cluster, blob->shards[shard].drive, &drive) || !drive.online)
        return PROSPECT_AWAY;

    bool local = drive.node == peers_self(fetcher->peers);
    enum prospect prospect = local ? PROSPECT_LOCAL : PROSPECT_REMOTE;

    if (!local && !peers_responsive(fetcher->peers, drive.node))
        return PROSPECT_AWAY;
    if (drive.slow)
        return PROSPECT_SLOW;
    for (size_t i = 0; i < MIN(fetcher->next_doubt, COUNT_OF(fetcher->doubts)); i++) {
        const struct doubt *doubt = &fetcher->doubts[i];

        if (doubt->until_ms <= clock_monotonic_ms())
            continue;
        if (doubt->drive == drive.id)
            return PROSPECT_SLOW;
        if (doubt->node == drive.node && !local)
            prospect = PROSPECT_NEAR_TROUBLE;
    }
    return prospect;
}

/* A guess from what the drive and its node usually take, or more if this request's own reads took longer. */
static int64_t hedge_delay_ms(const struct fetcher *fetcher, const struct fetch *fetch)
{
    int64_t guess_ms = fetch->source->geometry.k == 1 ? HEDGE_COPY_MS : HEDGE_STRIPE_MS;
    int64_t node_ms = 2 * peers_hedge_delay_ms(fetcher->peers, fetch->node);
    struct drive_status drive;

    guess_ms = MAX(guess_ms, node_ms) + (int64_t)(frames_bytes(fetch) / HEDGE_BYTES_PER_MS);

    bool sound = cluster_drive_status(fetcher->session->cluster, drive_of(fetch), &drive) && !drive.slow;

    if (sound && fetcher->session->background && drive.online &&
        (fetch->node == peers_self(fetcher->peers) || peers_responsive(fetcher->peers, fetch->node)))
        return HEDGE_BACKGROUND_MS;
    if (sound)
        guess_ms = MAX(guess_ms, 4 * drive.latency_us / 1000);
    /* A stream's pieces come at once from what was read ahead, or else queue behind other streams' runs. So
     * their mean says nothing of a wait, and a hedge would only lengthen the other drives' queues. */
    int64_t queued_ms = fetch->ahead + fetch->behind > 0 ? 2 * fetcher->longest_us / 1000 : 0;

    /* In a contiguous blob, a hedge makes k drives read what one would have. */
    if (sound && fetch->source->geometry.contiguous)
        queued_ms = MAX(queued_ms, guess_ms + (int64_t)((fetch->ahead + fetch->behind) / HEDGE_BYTES_PER_MS));
    guess_ms = MAX(MIN(guess_ms, HEDGE_GUESS_MS_MAX), MIN(queued_ms, HEDGE_STREAM_MS_MAX));
    return MAX(guess_ms, 3 * fetcher->typical_us / 1000);
}

int64_t fetch_check_late(struct fetcher *fetcher, struct fetch *fetch)
{
    if (!fetch->pending || fetch->late)
        return 0;

    int64_t left_ms = hedge_delay_ms(fetcher, fetch) - (fetcher->waited_us - fetch->started_us) / 1000;

    if (left_ms > 0)
        return left_ms;
    fetch->late = true;
    doubt_drive(fetcher, drive_of(fetch), fetch->node);
    return 0;
}

/* ---- Calls ---- */

bool fetch_met_damage(const struct fetch *fetch)
{
    return fetch->failure == ERR_CORRUPT || fetch->failure == ERR_NOT_FOUND || fetch->failure == ERR_IO;
}

static void note_failure(struct fetcher *fetcher, struct fetch *fetch, const struct error *failure)
{
    fetch->failure = failure->code;
    if (fetch_met_damage(fetch))
        fetcher->damaged_blob = fetch->source->blob;
    fetcher->last_failure = *failure;
    error_wrap(&fetcher->last_failure, "shard %u on drive %u", fetch->shard, drive_of(fetch));
    log_debug("cannot read %s", fetcher->last_failure.message);
    if (fetch->good == 0)
        doubt_drive(fetcher, drive_of(fetch), fetch_met_damage(fetch) ? 0 : fetch->node);
}

void fetch_start(struct fetcher *fetcher, struct fetch *fetch)
{
    const struct geometry *geometry = &fetch->source->geometry;
    struct shard_read read = {
        .location = fetch->source->blob->shards[fetch->shard],
        .offset = fetch->source->stripe.shard_offset + mask_first(fetch->blocks) * FRAME_BYTES,
        .size = frames_bytes(fetch),
        .ahead = fetch->ahead,
        .behind = fetch->behind,
        .contiguous_bytes = geometry->contiguous ? geometry_shard_bytes(geometry) : 0,
        .background = fetcher->session->background,
    };
    SCOPED(buffer) head = {0};
    struct peer_call call;
    struct error failure;

    fetch->attempts++;
    fetch->failure = 0;
    if (call_to_drive(fetcher->session, read.location.drive, SHARD_READ, &call, &failure) < 0) {
        note_failure(fetcher, fetch, &failure);
        return;
    }
    shard_read_encode(&read, &head);
    call.head = buffer_slice(&head);
    call.reply_room = fetch->room;
    call.reply_room_size = read.size;
    call.reply_owner = fetch->chunk ? fetch->chunk : fetcher->reserve;
    call.run_inline = true;
    call.tag = fetch->tag = fetcher->next_tag++;
    fetch->node = call.node;
    fetch->pending = true;
    fetch->started_us = fetcher->waited_us;
    *VECTOR_PUSH(&fetcher->pending) = fetch;
    fanout_start(fetcher->fanout, &call);
}

static struct fetch *take_pending(struct fetcher *fetcher, size_t tag)
{
    size_t at = 0;

    while (fetcher->pending.items[at]->tag != tag)
        at++;

    struct fetch *fetch = fetcher->pending.items[at];

    fetcher->pending.items[at] = fetcher->pending.items[--fetcher->pending.count];
    fetch->pending = fetch->late = false;
    return fetch;
}

void fetch_cancel(struct fetcher *fetcher, struct fetch *fetch)
{
    if (!fetch->pending)
        return;
    fanout_cancel(fetcher->fanout, fetch->tag);
    take_pending(fetcher, fetch->tag);
}

static void verify_blocks(struct fetcher *fetcher, struct fetch *fetch)
{
    const struct fetch_source *source = fetch->source;
    struct error failure;

    for (uint32_t block = mask_first(fetch->blocks); block < mask_end(fetch->blocks); block++)
        if (frame_is_intact(&source->geometry, &source->stripe, fetch->shard, block,
                            fetch_frame(fetch, block)))
            fetch->good |= mask_bit(block);
    if (fetch->good == fetch->blocks)
        return;

    uint64_t bad_block = source->stripe.first_block + mask_first(fetch->blocks & ~fetch->good);

    error_set(&failure, ERR_CORRUPT, "block %llu fails its checksum", (unsigned long long)bad_block);
    note_failure(fetcher, fetch, &failure);
}

static void take_result(struct fetcher *fetcher, const struct peer_result *result)
{
    struct fetch *fetch = take_pending(fetcher, result->tag);
    int64_t took_us = fetcher->waited_us - fetch->started_us;
    struct error failure;

    if (result->error.code < 0) {
        note_failure(fetcher, fetch, &result->error);
    } else if (result->bulk.size != frames_bytes(fetch)) {
        error_set(&failure, ERR_CORRUPT, "%zu bytes came instead of %zu", result->bulk.size,
                  frames_bytes(fetch));
        note_failure(fetcher, fetch, &failure);
    } else {
        fetcher->typical_us = fetcher->typical_us ? (3 * fetcher->typical_us + took_us) / 4 : took_us;
        fetcher->longest_us = MAX(fetcher->longest_us, took_us);
        trust_drive(fetcher, drive_of(fetch));
        verify_blocks(fetcher, fetch);
    }
}

bool fetcher_wait(struct fetcher *fetcher, int64_t wait_ms)
{
    if (fetcher->pending.count == 0)
        return false;

    int64_t started_us = clock_monotonic_us();
    const struct peer_result *result =
        fanout_wait(fetcher->fanout, wait_ms > 0 ? started_us / 1000 + wait_ms : 0);
    bool any = result != NULL;

    if (wait_ms > 0)
        fetcher->waited_us += clock_monotonic_us() - started_us;
    for (; result; result = fanout_wait(fetcher->fanout, 0))
        take_result(fetcher, result);
    return any;
}
