/* header.h - the block in front of each shard. Pure.
 *
 *   MAC (32 bytes), size (4 bytes, little-endian), the sealed header of that size, zeroes
 *
 * The MAC covers the segment's number, the block's offset and the header, which holds the data's length. So
 * neither users' bytes nor a block that was written to the wrong place pass for a header. */
#ifndef TARN_DRIVE_HEADER_H
#define TARN_DRIVE_HEADER_H

#include "server/drive/identity.h"
#include "tarn/shard_calls.h"

struct header_block {
    uint8_t bytes[SHARD_HEADER_BYTES];
};

/* Fills in all but the MAC. ERR_TOO_LARGE if the encoded header does not fit. */
int header_block_fill(struct header_block *block, struct slice header, struct error *err) MUST_CHECK;
int header_block_sign(struct header_block *block, const uint8_t key[HEADER_KEY_BYTES], uint64_t segment,
                      uint64_t offset, struct error *err) MUST_CHECK;
/* ERR_NOT_FOUND for a block of zeroes, ERR_CORRUPT for anything else that is no header of this place.
 * The results live in `arena` and in the block. */
int header_block_open(const struct header_block *block, const uint8_t key[HEADER_KEY_BYTES], uint64_t segment,
                      uint64_t offset, struct arena *arena, struct shard_header *out,
                      struct error *err) MUST_CHECK;

#endif
