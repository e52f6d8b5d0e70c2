/* geometry.c - where each byte of a blob lies in its shards. */
#include "tarn/erasure.h"

/* Far above any blob, and low enough that no offset here overflows. */
#define GEOMETRY_BYTES_MAX (1024 * TIB)

static uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static uint64_t full_stripe_bytes(const struct geometry *geometry)
{
    return (uint64_t)geometry->k * geometry->unit_bytes;
}

bool geometry_is_sound(const struct geometry *geometry)
{
    return geometry->k >= 1 && (uint64_t)geometry->k + geometry->m <= ERASURE_SHARDS_MAX &&
           geometry->unit_bytes >= BLOCK_BYTES && geometry->unit_bytes <= UNIT_BYTES_MAX &&
           geometry->unit_bytes % BLOCK_BYTES == 0 && geometry->size >= 1 &&
           geometry->size <= GEOMETRY_BYTES_MAX;
}

uint64_t geometry_stripe_count(const struct geometry *geometry)
{
    return divide_up(geometry->size, full_stripe_bytes(geometry));
}

uint64_t geometry_stripe_at(const struct geometry *geometry, uint64_t offset)
{
    return offset / full_stripe_bytes(geometry);
}

uint64_t geometry_share_bytes(const struct geometry *geometry)
{
    return divide_up(geometry->size, geometry->k);
}

static struct stripe stripe_from(const struct geometry *geometry, uint64_t first_block)
{
    uint64_t offset = first_block * BLOCK_BYTES * geometry->k;
    uint64_t size = MIN(geometry->size - offset, full_stripe_bytes(geometry));
    uint64_t unit_bytes = divide_up(size, geometry->k);

    return (struct stripe){
        .offset = offset,
        .size = geometry->contiguous ? unit_bytes * geometry->k : size,
        .unit_bytes = unit_bytes,
        .first_block = first_block,
        .shard_offset = first_block * FRAME_BYTES,
    };
}

struct stripe geometry_stripe(const struct geometry *geometry, uint64_t number)
{
    return stripe_from(geometry, number * (geometry->unit_bytes / BLOCK_BYTES));
}

struct stripe geometry_locate(const struct geometry *geometry, uint64_t offset, size_t *position)
{
    uint64_t share = geometry_share_bytes(geometry);
    struct stripe stripe = geometry->contiguous
                               ? stripe_from(geometry, offset % share / BLOCK_BYTES)
                               : geometry_stripe(geometry, geometry_stripe_at(geometry, offset));

    *position = geometry->contiguous ? offset / share * stripe.unit_bytes + offset % share % BLOCK_BYTES
                                     : offset - stripe.offset;
    return stripe;
}

uint64_t geometry_shard_bytes(const struct geometry *geometry)
{
    struct stripe last = geometry_stripe(geometry, geometry_stripe_count(geometry) - 1);

    return last.shard_offset + stripe_framed_unit_bytes(&last);
}

uint32_t stripe_block_count(const struct stripe *stripe)
{
    return (uint32_t)divide_up(stripe->unit_bytes, BLOCK_BYTES);
}

size_t stripe_block_bytes(const struct stripe *stripe, uint32_t block)
{
    return MIN(BLOCK_BYTES, stripe->unit_bytes - block * BLOCK_BYTES);
}

size_t stripe_frames_bytes(const struct stripe *stripe, uint32_t first, uint32_t end)
{
    return (end - 1 - first) * FRAME_BYTES + stripe_block_bytes(stripe, end - 1) + BLOCK_CHECKSUM_BYTES;
}

size_t stripe_framed_unit_bytes(const struct stripe *stripe)
{
    return stripe_frames_bytes(stripe, 0, stripe_block_count(stripe));
}
