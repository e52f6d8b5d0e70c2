/* delete.c - deletes the shards of one blob at once, without reclaim. */
#include <string.h>

#include "server/blob/common.h"

#define DELETE_WAIT_MS (5 * SECOND_MS)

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
    /* J4: a store may have journalled a write that named them, and not yet the round that buried it. */
    if (session->caller.has_had_doubt)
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
