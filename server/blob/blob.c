/* blob.c - a blob as records hold it, and deleting its shards. */
#include <string.h>

#include "server/blob/common.h"

#define DELETE_WAIT_MS (5 * SECOND_MS)

enum {
    BLOB_LAYOUT = 1,
    BLOB_SHARDS = 2,
    BLOB_WANTED_K = 3,
    BLOB_WANTED_M = 4,
};

void blob_encode(const struct blob *blob, struct buffer *out)
{
    size_t mark = field_begin_nested(out, BLOB_LAYOUT);

    blob_layout_encode(&blob->layout, out);
    field_end_nested(out, mark);

    mark = field_begin_nested(out, BLOB_SHARDS);
    for (uint32_t i = 0; i < blob_width(blob); i++) {
        varint_put(out, blob->shards[i].drive);
        varint_put(out, blob->shards[i].segment);
        varint_put(out, blob->shards[i].offset);
    }
    field_end_nested(out, mark);

    field_put_nonzero(out, BLOB_WANTED_K, blob->wanted.k);
    field_put_nonzero(out, BLOB_WANTED_M, blob->wanted.m);
    buffer_add(out, blob->unknown.raw);
}

static bool unpack_locations(struct slice packed, struct shard_location *out, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        uint64_t drive = 0;

        if (!varint_take(&packed, &drive) || drive > UINT32_MAX || !varint_take(&packed, &out[i].segment) ||
            !varint_take(&packed, &out[i].offset))
            return false;
        out[i].drive = (uint32_t)drive;
    }
    return packed.size == 0;
}

int blob_decode(struct slice message, struct arena *arena, struct blob *out, struct error *err)
{
    struct field_reader in = field_read(message);
    struct blob blob = {0};
    struct slice layout = {0};
    struct slice locations = {0};

    while (field_next(&in)) {
        switch (in.number) {
        case BLOB_LAYOUT:
            layout = field_bytes(&in);
            break;
        case BLOB_SHARDS:
            locations = field_bytes(&in);
            break;
        case BLOB_WANTED_K:
            blob.wanted.k = (uint32_t)field_at_most(&in, PROFILE_SHARDS_MAX);
            break;
        case BLOB_WANTED_M:
            blob.wanted.m = (uint32_t)field_at_most(&in, PROFILE_SHARDS_MAX);
            break;
        default:
            field_keep(&in, arena, &blob.unknown);
        }
    }
    if (field_finish(&in, "a blob", err) < 0 || blob_layout_decode(layout, arena, &blob.layout, err) < 0)
        return err->code;

    blob.shards = ARENA_ARRAY(arena, struct shard_location, blob_width(&blob));
    if (!unpack_locations(locations, blob.shards, blob_width(&blob)))
        return error_set(err, ERR_CORRUPT, "a blob does not list its %u shards", blob_width(&blob));
    *out = blob;
    return 0;
}

static uint32_t present_shards(const struct blob *blob)
{
    uint32_t present = 0;

    for (uint32_t i = 0; i < blob_width(blob); i++)
        if (blob->shards[i].drive != 0)
            present |= mask_bit(i);
    return present;
}

bool blob_is_degraded(const struct blob *blob)
{
    return mask_count(present_shards(blob)) < blob_width(blob);
}

uint64_t blob_raw_bytes(const struct blob *blob)
{
    struct geometry geometry;
    struct error ignored;
    uint64_t data_bytes = layout_geometry(&blob->layout, &geometry, &ignored) == 0
                              ? geometry_shard_bytes(&geometry)
                              : blob->layout.stored_size / blob->layout.k;
    uint64_t data_pages = (data_bytes + SHARD_HEADER_BYTES - 1) / SHARD_HEADER_BYTES;

    return mask_count(present_shards(blob)) * (1 + data_pages) * SHARD_HEADER_BYTES;
}

/* False if the drive has left the cluster, and the shard with it. */
static bool start_delete(struct session *session, struct fanout *fanout, const struct blob *blob,
                         uint32_t index, int64_t deadline_ms)
{
    struct shard_ref shard = {.location = blob->shards[index]};
    SCOPED(buffer) head = {0};
    struct peer_call call;
    struct error ignored;

    if (call_to_drive(session, shard.location.drive, SHARD_DELETE, &call, &ignored) < 0)
        return false;
    memcpy(shard.blob_id, blob->layout.id, sizeof shard.blob_id);
    shard_delete_encode(&shard, 1, &head);
    call.head = buffer_slice(&head);
    call.deadline_ms = deadline_ms;
    call.tag = index;
    fanout_start(fanout, &call);
    return true;
}

uint32_t blob_delete(struct session *session, const struct blob *blob)
{
    uint32_t remaining = present_shards(blob);

    if (blob->unknown.critical || blob->layout.unknown.critical)
        return remaining;

    struct fanout *fanout = fanout_new(cluster_peers(session->cluster));
    int64_t deadline_ms = clock_monotonic_ms() + DELETE_WAIT_MS;
    const struct peer_result *result;

    for (uint32_t i = 0; i < blob_width(blob); i++)
        if ((remaining & mask_bit(i)) && !start_delete(session, fanout, blob, i, deadline_ms))
            remaining &= ~mask_bit(i);
    while ((result = fanout_wait(fanout, deadline_ms))) {
        enum shard_fate fate = SHARD_REMAINS;
        struct error ignored;

        if (result->error.code == 0 && shard_delete_parse_reply(result->head, &fate, 1, &ignored) == 0 &&
            fate == SHARD_GONE)
            remaining &= ~mask_bit((uint32_t)result->tag);
    }
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return remaining;
}
