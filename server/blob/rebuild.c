/* rebuild.c - verifying shards and writing them anew, a stripe at a time. Repair gets its speed from working
 * on several blobs at once, so nothing overlaps here. */
#include "server/blob/gather.h"
#include "server/blob/scatter.h"

#define REBUILD_POOL_PERCENT 80

static struct fetch_source source_of(const struct blob *blob, const struct geometry *geometry,
                                     uint64_t number)
{
    return (struct fetch_source){blob, *geometry, geometry_stripe(geometry, number)};
}

static uint32_t whole_unit(const struct fetch_source *source)
{
    return mask_range(0, stripe_block_count(&source->stripe));
}

static uint64_t shard_bytes_after(const struct fetch_source *source)
{
    return geometry_shard_bytes(&source->geometry) - source->stripe.shard_offset -
           stripe_framed_unit_bytes(&source->stripe);
}

/* ---- Verifying ---- */

static int verify_unit(struct fetcher *fetcher, const struct fetch_source *source, uint32_t shard,
                       struct error *err)
{
    struct fetch fetch = {0};
    int status = 0;

    if (fetcher_reserve(fetcher, stripe_framed_unit_bytes(&source->stripe), err) < 0)
        return err->code;
    if (!fetch_open(fetcher, &fetch, source, shard, whole_unit(source), 0))
        return error_set(err, ERR_BUSY, "no memory to verify a shard");
    fetch.ahead = shard_bytes_after(source);
    fetch_start(fetcher, &fetch);
    fetcher_wait(fetcher, SHARD_WAIT_MS);
    if (fetch.pending) {
        status = error_set(err, ERR_TIMEOUT, "the drive of shard %u does not answer", shard);
    } else if (fetch.failure < 0) {
        *err = fetcher->last_failure;
        status = err->code;
    }
    fetch_close(fetcher, &fetch);
    return status;
}

int blob_verify_shard(struct session *session, const struct blob *blob, uint32_t index, struct error *err)
{
    struct geometry geometry;

    if (layout_geometry(&blob->layout, &geometry, err) < 0)
        return err->code;
    if (index >= geometry.k + geometry.m)
        return error_set(err, ERR_INVALID, "the blob has no shard %u", index);
    if (blob->shards[index].drive == 0)
        return error_set(err, ERR_NOT_FOUND, "shard %u is missing", index);

    SCOPED(fetcher) fetcher;

    fetcher_init(&fetcher, session);
    for (uint64_t number = 0; number < geometry_stripe_count(&geometry); number++) {
        struct fetch_source source = source_of(blob, &geometry, number);

        if (verify_unit(&fetcher, &source, index, err) < 0)
            return err->code;
    }
    return 0;
}

/* ---- Rebuilding ---- */

static int gather_units(struct gather *gather, uint32_t shards, struct error *err)
{
    int64_t since_us = gather->fetcher->waited_us;

    for (uint32_t rest = shards; rest != 0; rest &= rest - 1)
        if (!gather_want(gather, mask_first(rest), whole_unit(&gather->source), REBUILD_POOL_PERCENT))
            return error_set(err, ERR_BUSY, "no memory to rebuild a shard");
    while (shards != 0) {
        enum gather_state state = gather_advance(gather, REBUILD_POOL_PERCENT);

        if (gather_has(gather, mask_first(shards)))
            shards &= shards - 1;
        else if (gather_wait(gather, state, since_us, err) < 0)
            return err->code;
    }
    return 0;
}

/* Blocks that were computed have no checksums yet. */
static void offer_unit(struct scatter *scatter, const struct gather *gather, uint32_t shard)
{
    const struct fetch_source *source = &gather->source;
    const struct fetch *piece = &gather->pieces[shard];

    for (uint32_t block = 0; block < stripe_block_count(&source->stripe); block++)
        frame_seal(&source->geometry, &source->stripe, shard, block, fetch_frame(piece, block));
    scatter_offer(scatter, shard, slice_of(piece->room, stripe_framed_unit_bytes(&source->stripe)),
                  piece->chunk ? piece->chunk : gather->fetcher->reserve);
}

static int rebuild_stripe(struct fetcher *fetcher, struct scatter *scatter, const struct fetch_source *source,
                          uint32_t shards, struct error *err)
{
    const struct geometry *geometry = &source->geometry;
    size_t unit_bytes = stripe_framed_unit_bytes(&source->stripe);
    SCOPED(gather) gather;

    gather_init(&gather, fetcher, source);
    gather.ahead = shard_bytes_after(source);
    if (scatter_kept_memory(scatter)) {
        chunk_unref(fetcher->reserve);
        fetcher->reserve = NULL;
    }
    if (fetcher_reserve(fetcher, (geometry->k + geometry->m) * unit_bytes, err) < 0 ||
        gather_units(&gather, shards, err) < 0)
        return err->code;
    for (; shards != 0; shards &= shards - 1)
        offer_unit(scatter, &gather, mask_first(shards));
    return scatter_await(scatter, geometry_stripe_at(geometry, source->stripe.offset) + 1, err);
}

int blob_rebuild(struct session *session, const struct blob_owner *owner, const struct blob *blob,
                 struct blob_rebuild *rebuild, struct error *err)
{
    struct geometry geometry;
    uint32_t shards = 0;

    if (layout_geometry(&blob->layout, &geometry, err) < 0)
        return err->code;
    if (blob->unknown.critical)
        return error_set(err, ERR_UNSUPPORTED, "the blob was written by a newer version of tarn");
    for (uint32_t i = 0; i < PROFILE_SHARDS_MAX; i++) {
        shards |= rebuild->drives[i] != 0 ? mask_bit(i) : 0;
        rebuild->shards[i] = (struct shard_location){0};
    }
    if (shards == 0 || mask_end(shards) > geometry.k + geometry.m)
        return error_set(err, ERR_INVALID, "a rebuild must name some of the blob's shards, and no others");

    struct scatter_plan plan = {
        .layout = &blob->layout,
        .geometry = &geometry,
        .owner = owner,
        .drives = rebuild->drives,
        .needed = 1,
    };
    struct scatter *scatter = scatter_new(session, &plan);
    SCOPED(fetcher) fetcher;
    int status = 0;

    fetcher_init(&fetcher, session);
    for (uint64_t number = 0; status == 0 && number < geometry_stripe_count(&geometry); number++) {
        struct fetch_source source = source_of(blob, &geometry, number);

        status = rebuild_stripe(&fetcher, scatter, &source, shards, err);
    }
    if (status == 0)
        status = scatter_finish(scatter, rebuild->shards, &rebuild->expiry_us, err);
    scatter_free(scatter);
    return status;
}
