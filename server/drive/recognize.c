/* recognize.c - tells a shard by its data, where its header is lost.
 *
 * A block's checksum depends on its blob's salt and on its number. So one block that passes, at its distance
 * from the header, shows that this blob's shard was laid there; and by V1 all of its range is still its own.
 */
#include <stdlib.h>

#include "server/drive/volume.h"

static bool holds_block(const struct segment *segment, uint64_t data_at, const struct geometry *geometry,
                        const struct stripe *stripe, uint32_t block, uint8_t *frame)
{
    size_t size = stripe_frames_bytes(stripe, block, block + 1);
    size_t got = 0;
    struct error unreadable;

    if (disk_read(segment->file, data_at + stripe->shard_offset + block * FRAME_BYTES, frame, size, &got,
                  &unreadable) < 0 ||
        got < size)
        return false;
    for (uint32_t shard = 0; shard < geometry->k + geometry->m; shard++)
        if (frame_is_intact(geometry, stripe, shard, block, frame))
            return true;
    return false;
}

/* The damage may reach beyond the header, so it tries the last block first. */
static bool holds_some_block(const struct segment *segment, uint64_t data_at, const struct geometry *geometry)
{
    struct stripe first = geometry_stripe(geometry, 0);
    struct stripe last = geometry_stripe(geometry, geometry_stripe_count(geometry) - 1);
    uint8_t *frame = NEW_ARRAY(uint8_t, FRAME_BYTES);
    bool found = holds_block(segment, data_at, geometry, &last, stripe_block_count(&last) - 1, frame) ||
                 holds_block(segment, data_at, geometry, &first, stripe_block_count(&first) / 2, frame) ||
                 holds_block(segment, data_at, geometry, &first, 0, frame);

    free(frame);
    return found;
}

uint64_t segment_recognize(const struct segment *segment, const struct shard_ref *shard)
{
    SCOPED(arena) arena = {0};
    struct blob_layout layout;
    struct geometry geometry;
    struct error unknown;

    if (schema_decode(&blob_layout_schema, shard->layout, &arena, &layout, &unknown) < 0 ||
        layout_geometry(&layout, &geometry, &unknown) < 0 ||
        !holds_some_block(segment, shard->location.offset + SHARD_HEADER_BYTES, &geometry))
        return 0;
    return geometry_shard_bytes(&geometry);
}
