/* writer.c - cuts a stream of bytes into stripes.
 *
 * A stripe's buffer has a slot for each shard, laid out as the shard will be on its drive. So a byte is
 * copied once, and a data unit leaves as soon as it is full. Copies have one slot between them. */
#include "server/blob/writer.h"

#include <stdlib.h>
#include <string.h>

#include "server/blob/scatter.h"
#include "tarn/base/random.h"

#define SECOND_BUFFER_POOL_PERCENT 50
#define CACHE_LINE_BYTES 64

struct blob_writer {
    struct pool *pool;
    struct blob_layout layout;
    struct profile wanted;
    struct geometry geometry;
    struct scatter *scatter;
    uint64_t received, expected;

    uint64_t number; /* of the stripe that is being filled */
    struct stripe stripe;
    size_t filled;          /* of its data units, counted through */
    struct chunk *buffer;   /* holds it */
    struct chunk *previous; /* holds the one before; NULL if the pool had none to spare */
};

static size_t slot_bytes(const struct stripe *stripe)
{
    return (stripe_framed_unit_bytes(stripe) + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES * CACHE_LINE_BYTES;
}

static size_t buffer_bytes(const struct blob_writer *writer)
{
    const struct geometry *geometry = &writer->geometry;

    return slot_bytes(&writer->stripe) * (geometry->k == 1 ? 1 : geometry->k + geometry->m);
}

static uint8_t *frame_at(const struct blob_writer *writer, uint32_t shard, uint32_t block)
{
    size_t slot = writer->geometry.k == 1 ? 0 : shard;

    return writer->buffer->data + slot * slot_bytes(&writer->stripe) + block * FRAME_BYTES;
}

static int wait_for_buffer(struct blob_writer *writer, struct error *err)
{
    if (pool_take(writer->pool, buffer_bytes(writer), MEMORY_WAIT_MS, &writer->buffer, err) < 0)
        return error_wrap(err, "no memory for a stripe");
    return 0;
}

static void drop_buffers(struct blob_writer *writer)
{
    chunk_unref(writer->buffer);
    chunk_unref(writer->previous);
    writer->buffer = writer->previous = NULL;
}

static struct blob_layout new_layout(struct profile profile, uint64_t size)
{
    struct blob_layout layout = {
        .codec = CODEC_CAUCHY_RS,
        .k = profile.k,
        .m = profile.m,
        .unit_bytes = UNIT_BYTES_MAX,
        .checksum = CHECKSUM_CRC32C_32K,
        .salt = random_u64(),
        .transform = TRANSFORM_NONE,
        .size = size,
        .stored_size = size,
    };

    random_fill(layout.id, sizeof layout.id);
    return layout;
}

static int start(struct blob_writer *writer, struct session *session, const struct blob_owner *owner,
                 const struct placement *placement, bool in_reserve, struct error *err)
{
    struct scatter_plan plan = {
        .layout = &writer->layout,
        .geometry = &writer->geometry,
        .owner = owner,
        .drives = placement->drives,
        /* Full drives leave repair no room to fill a gap. */
        .needed = placement->profile.k + (in_reserve ? placement->profile.m : MIN(placement->profile.m, 1)),
        .may_move = true,
        .frees_space = in_reserve,
    };

    if (layout_geometry(&writer->layout, &writer->geometry, err) < 0)
        return err->code;
    writer->expected = writer->layout.contiguous ? writer->layout.k * geometry_share_bytes(&writer->geometry)
                                                 : writer->layout.size;
    writer->stripe = geometry_stripe(&writer->geometry, 0);
    if (wait_for_buffer(writer, err) < 0)
        return err->code;
    writer->scatter = scatter_new(session, &plan);
    return 0;
}

int blob_writer_start(struct session *session, const struct blob_writer_plan *plan, struct blob_writer **out,
                      struct error *err)
{
    struct profile profile = plan->profile;
    uint64_t size = plan->size;
    struct placement placement;

    if (size == 0 || size > BLOB_BYTES_MAX)
        return error_set(err, size ? ERR_TOO_LARGE : ERR_INVALID, "a blob holds from 1 byte to 5 GiB");

    int placed = cluster_place(session->cluster, session->catalog, profile, size, NULL, 0, &placement, err);
    bool in_reserve = plan->frees_space &&
                      (placed < 0 || placement.profile.k != profile.k || placement.profile.m != profile.m);

    /* Only the drives know what is left of their reserve. */
    if (in_reserve)
        placed = cluster_place(session->cluster, session->catalog, profile, 0, NULL, 0, &placement, err);
    if (placed < 0)
        return placed;

    struct blob_writer *writer = NEW(struct blob_writer);

    writer->pool = cluster_pool(session->cluster);
    writer->layout = new_layout(placement.profile, size);
    writer->layout.contiguous = plan->contiguous;
    if (plan->ancestor)
        memcpy(writer->layout.id, plan->ancestor->layout.id, BLOB_LINEAGE_BYTES);
    if (placement.profile.k != profile.k || placement.profile.m != profile.m)
        writer->wanted = profile;
    if (start(writer, session, plan->owner, &placement, in_reserve, err) < 0) {
        blob_writer_free(writer);
        return err->code;
    }
    *out = writer;
    return 0;
}

int blob_writer_new(struct session *session, const struct blob_owner *owner, struct profile profile,
                    uint64_t size, struct blob_writer **out, struct error *err)
{
    return blob_writer_start(
        session, &(struct blob_writer_plan){.owner = owner, .profile = profile, .size = size}, out, err);
}

const struct geometry *blob_writer_geometry(const struct blob_writer *writer)
{
    return &writer->geometry;
}

static void offer_unit(struct blob_writer *writer, uint32_t shard)
{
    struct slice frames = slice_of(frame_at(writer, shard, 0), stripe_framed_unit_bytes(&writer->stripe));

    scatter_offer(writer->scatter, shard, frames, writer->buffer);
}

/* Appends at most the rest of one block to the stripe, and returns how much. NULL stands for zeros. */
static size_t fill_block(struct blob_writer *writer, const uint8_t *bytes, size_t size)
{
    const struct stripe *stripe = &writer->stripe;
    uint32_t shard = (uint32_t)(writer->filled / stripe->unit_bytes);
    size_t in_unit = writer->filled % stripe->unit_bytes;
    uint32_t block = (uint32_t)(in_unit / BLOCK_BYTES);
    size_t in_block = in_unit % BLOCK_BYTES;
    size_t room = stripe_block_bytes(stripe, block) - in_block;
    size_t count = MIN(size, room);
    uint8_t *frame = frame_at(writer, shard, block);

    if (bytes)
        memcpy(frame + in_block, bytes, count);
    else
        memset(frame + in_block, 0, count);
    writer->filled += count;
    if (count == room)
        frame_seal(&writer->geometry, stripe, shard, block, frame);
    if (in_unit + count == stripe->unit_bytes)
        offer_unit(writer, shard);
    return count;
}

/* A block at a time, so that parity is checksummed while it is in the cache. */
static void compute_parity(struct blob_writer *writer)
{
    uint32_t k = writer->geometry.k;
    uint32_t count = k + writer->geometry.m;
    uint8_t *frames[ERASURE_SHARDS_MAX];
    struct coder coder;

    coder_init(&coder, k, writer->geometry.m, mask_range(0, k), mask_range(k, count));
    for (uint32_t block = 0; block < stripe_block_count(&writer->stripe); block++) {
        for (uint32_t shard = 0; shard < count; shard++)
            frames[shard] = frame_at(writer, shard, block);
        coder_run(&coder, frames, stripe_block_bytes(&writer->stripe, block));
        for (uint32_t shard = k; shard < count; shard++)
            frame_seal(&writer->geometry, &writer->stripe, shard, block, frames[shard]);
    }
}

static void finish_stripe(struct blob_writer *writer)
{
    const struct geometry *geometry = &writer->geometry;

    while (writer->filled < geometry->k * writer->stripe.unit_bytes)
        fill_block(writer, NULL, BLOCK_BYTES);
    if (geometry->k > 1)
        compute_parity(writer);
    for (uint32_t shard = geometry->k; shard < geometry->k + geometry->m; shard++)
        offer_unit(writer, shard);
}

/* With two buffers, only the stripe before the last has to be out of the way. */
static int begin_next_stripe(struct blob_writer *writer, struct error *err)
{
    writer->stripe = geometry_stripe(&writer->geometry, ++writer->number);
    writer->filled = 0;

    struct chunk *other = writer->previous;

    if (!other)
        other = take_spare_memory(writer->pool, buffer_bytes(writer), SECOND_BUFFER_POOL_PERCENT);
    if (other) {
        writer->previous = writer->buffer;
        writer->buffer = other;
    }
    if (scatter_await(writer->scatter, writer->number - (other ? 1 : 0), err) < 0)
        return err->code;
    if (!scatter_kept_memory(writer->scatter))
        return 0;

    if (scatter_await(writer->scatter, writer->number, err) < 0)
        return err->code;
    drop_buffers(writer);
    return wait_for_buffer(writer, err);
}

static int append(struct blob_writer *writer, struct slice bytes, struct error *err)
{
    while (bytes.size > 0) {
        if (writer->filled >= writer->stripe.size && begin_next_stripe(writer, err) < 0)
            return err->code;

        size_t count = fill_block(writer, bytes.data, bytes.size);

        bytes = slice_skip(bytes, count);
        writer->received += count;
        if (writer->filled == writer->stripe.size)
            finish_stripe(writer);
        if (scatter_pump(writer->scatter, err) < 0)
            return err->code;
    }
    return 0;
}

/* The calls go first: they point into the buffers. */
static void stop(struct blob_writer *writer)
{
    scatter_free(writer->scatter);
    writer->scatter = NULL;
    drop_buffers(writer);
}

int blob_writer_write(struct blob_writer *writer, struct slice bytes, struct error *err)
{
    if (!writer->scatter)
        return error_set(err, ERR_CONFLICT, "the blob is sealed, or has failed");
    if (bytes.size > writer->expected - writer->received)
        return error_set(err, ERR_INVALID, "the blob got more than its %llu bytes",
                         (unsigned long long)writer->layout.size);
    if (append(writer, bytes, err) == 0)
        return 0;
    stop(writer);
    return err->code;
}

int blob_writer_seal(struct blob_writer *writer, struct arena *arena, struct blob *out, uint64_t *expiry_us,
                     struct error *err)
{
    if (!writer->scatter)
        return error_set(err, ERR_CONFLICT, "the blob is sealed, or has failed");
    if (writer->received != writer->expected)
        return error_set(err, ERR_INVALID, "the blob got only %llu of its %llu bytes",
                         (unsigned long long)writer->received, (unsigned long long)writer->layout.size);

    struct shard_location *shards =
        ARENA_ARRAY(arena, struct shard_location, writer->layout.k + writer->layout.m);
    int status = scatter_finish(writer->scatter, shards, expiry_us, err);

    stop(writer);
    if (status == 0)
        *out = (struct blob){.layout = writer->layout, .wanted = writer->wanted, .shards = shards};
    return status;
}

void blob_writer_free(struct blob_writer *writer)
{
    if (!writer)
        return;
    stop(writer);
    free(writer);
}
