/* erasure.h - how a blob's bytes become shards: stripe geometry, block checksums and the Reed-Solomon code.
 * Pure: no I/O, no locks, no allocation. docs/internals/formats/blobs.md describes the result. */
#ifndef TARN_ERASURE_H
#define TARN_ERASURE_H

#include "tarn/base/scope.h"
#include "tarn/base/slice.h"

/* Sets of shards, and sets of one unit's blocks, are 32-bit masks. */
#define ERASURE_SHARDS_MAX 32
#define BLOCK_BYTES ((size_t)32 * 1024)
#define UNIT_BYTES_MAX (32 * BLOCK_BYTES)

/* A frame is a block followed by its checksum. */
#define BLOCK_CHECKSUM_BYTES ((size_t)4)
#define FRAME_BYTES (BLOCK_BYTES + BLOCK_CHECKSUM_BYTES)

static inline uint32_t mask_bit(uint32_t index)
{
    return UINT32_C(1) << index;
}

/* The bits from `first` up to, but without, `end`. */
static inline uint32_t mask_range(uint32_t first, uint32_t end)
{
    return (uint32_t)((UINT64_C(1) << end) - (UINT64_C(1) << first));
}

static inline uint32_t mask_count(uint32_t mask)
{
    return (uint32_t)__builtin_popcount(mask);
}

/* The lowest bit, and one past the highest, of a mask that is not empty. */
static inline uint32_t mask_first(uint32_t mask)
{
    return (uint32_t)__builtin_ctz(mask);
}

static inline uint32_t mask_end(uint32_t mask)
{
    return 32 - (uint32_t)__builtin_clz(mask);
}

/* ---- Geometry ---- */

struct geometry {
    uint32_t k, m;
    uint32_t unit_bytes;
    uint64_t size;
    uint64_t salt;
    /* Data shard i holds the i-th k-th of the bytes. Such a blob is coded and moved by stripes like any
     * other, and has shards of the same size. Only the order of its bytes in them differs. */
    bool contiguous;
};

/* k data units and m parity units of one size. Unit i lies in shard i. In a contiguous blob, `offset` and
 * `size` count the units in the order in which they are written, padding included. */
struct stripe {
    uint64_t offset;       /* of its first byte in the blob */
    size_t size;           /* the blob's bytes in it; zeros fill the rest of the data units */
    size_t unit_bytes;     /* smaller in the last stripe */
    uint64_t first_block;  /* of its unit in each shard */
    uint64_t shard_offset; /* of that block's frame in each shard's data */
};

/* All else here takes a geometry for which this holds. */
bool geometry_is_sound(const struct geometry *geometry);
uint64_t geometry_stripe_count(const struct geometry *geometry);
/* The number of the stripe that has this offset. */
uint64_t geometry_stripe_at(const struct geometry *geometry, uint64_t offset);
struct stripe geometry_stripe(const struct geometry *geometry, uint64_t number);
/* The stripe that holds this byte of the blob, and where, counted through its data units. In a contiguous
 * blob any block can begin a stripe, and this byte's does: so a range that fits a unit is one read. */
struct stripe geometry_locate(const struct geometry *geometry, uint64_t offset, size_t *position);
/* What each data shard takes of the blob's bytes, padding included. */
uint64_t geometry_share_bytes(const struct geometry *geometry);
/* Of each shard's data, checksums included. */
uint64_t geometry_shard_bytes(const struct geometry *geometry);

uint32_t stripe_block_count(const struct stripe *stripe);
/* Only a unit's last block may be short. */
size_t stripe_block_bytes(const struct stripe *stripe, uint32_t block);
/* Of the frames of a unit's blocks from `first` up to, but without, `end`. */
size_t stripe_frames_bytes(const struct stripe *stripe, uint32_t first, uint32_t end);
/* Of all the frames of one unit. */
size_t stripe_framed_unit_bytes(const struct stripe *stripe);

/* ---- Checksums ---- */

/* `frame` holds this block of this shard's unit. The first writes its checksum; the second checks it. */
void frame_seal(const struct geometry *geometry, const struct stripe *stripe, uint32_t shard, uint32_t block,
                uint8_t *frame);
bool frame_is_intact(const struct geometry *geometry, const struct stripe *stripe, uint32_t shard,
                     uint32_t block, const uint8_t *frame) MUST_CHECK;

/* ---- The code ---- */

/* Computes some shards from k others. Encoding is the case of the parity from the data. */
struct coder {
    uint32_t k;
    uint32_t sources, targets;
    /* ISA-L takes 32 bytes for each pair of a source and a target; 16+16 has the most pairs. */
    uint8_t tables[32 * (ERASURE_SHARDS_MAX / 2) * (ERASURE_SHARDS_MAX / 2)];
};

/* `sources` has exactly k of the k+m shards, and `targets` some of the others. */
void coder_init(struct coder *coder, uint32_t k, uint32_t m, uint32_t sources, uint32_t targets);
/* `shards` is indexed by shard; `size` bytes are read at each source and written at each target. */
void coder_run(const struct coder *coder, uint8_t *const shards[], size_t size);

#endif
