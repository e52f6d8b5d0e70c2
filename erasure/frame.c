/* frame.c - block checksums. Each covers the block's place as well as its bytes, so a block that is whole but
 * belongs elsewhere fails too. */
#include "tarn/base/bytes.h"
#include "tarn/base/hash.h"
#include "tarn/erasure.h"

static uint32_t checksum_of(const struct geometry *geometry, const struct stripe *stripe, uint32_t shard,
                            uint32_t block, struct slice bytes)
{
    uint8_t place[20];

    store_le64(place, geometry->salt);
    /* Copies are the same down to their checksums, so one buffer serves them all. */
    store_le32(place + 8, geometry->k == 1 ? 0 : shard);
    store_le64(place + 12, stripe->first_block + block);

    uint32_t crc = hash_crc32c(hash_crc32c(0, slice_of(place, sizeof place)), bytes);

    /* Never zero, so that a hole fails under every salt. */
    return crc != 0 ? crc : UINT32_MAX;
}

void frame_seal(const struct geometry *geometry, const struct stripe *stripe, uint32_t shard, uint32_t block,
                uint8_t *frame)
{
    size_t size = stripe_block_bytes(stripe, block);

    store_le32(frame + size, checksum_of(geometry, stripe, shard, block, slice_of(frame, size)));
}

bool frame_is_intact(const struct geometry *geometry, const struct stripe *stripe, uint32_t shard,
                     uint32_t block, const uint8_t *frame)
{
    size_t size = stripe_block_bytes(stripe, block);

    return load_le32(frame + size) == checksum_of(geometry, stripe, shard, block, slice_of(frame, size));
}
