/* inspect.c - asks drives whether a blob's shards are where its record says. */
#include <string.h>

#include "server/blob/common.h"

#define INSPECT_WAIT_MS (10 * SECOND_MS)

static void start_peek(struct session *session, struct fanout *fanout, const struct blob *blob,
                       uint32_t index, int64_t deadline_ms)
{
    SCOPED(buffer) head = {0};
    struct peer_call call;
    struct error ignored;

    if (call_to_drive(session, blob->shards[index].drive, SHARD_LIST, &call, &ignored) < 0)
        return;
    shard_peek_encode(&blob->shards[index], &head);
    call.head = buffer_slice(&head);
    call.deadline_ms = deadline_ms;
    call.tag = index;
    fanout_start(fanout, &call);
}

enum sighting {
    SIGHTING_NONE, /* the drive did not say */
    SIGHTING_PRESENT,
    SIGHTING_FAULTY,
};

static enum sighting sighting_of(const struct peer_result *result, const struct blob *blob)
{
    SCOPED(arena) arena = {0};
    struct shard_page page;
    struct error ignored;

    if (result->error.code < 0)
        return result->answered && (result->error.code == ERR_NOT_FOUND || result->error.code == ERR_IO)
                   ? SIGHTING_FAULTY
                   : SIGHTING_NONE;
    if (shard_list_parse_reply(result->head, &arena, &page, &ignored) < 0)
        return SIGHTING_NONE;
    if (page.shards.count == 0)
        return SIGHTING_FAULTY;

    const struct listed_shard *found = &page.shards.items[0];
    bool is_other = found->offset != blob->shards[result->tag].offset || found->header.index != result->tag ||
                    memcmp(found->header.layout.id, blob->layout.id, sizeof blob->layout.id) != 0;
    return is_other ? SIGHTING_FAULTY : SIGHTING_PRESENT;
}

static uint32_t find_shards(struct session *session, const struct blob *blob, uint32_t shards,
                            enum sighting wanted)
{
    struct fanout *fanout = fanout_new(cluster_peers(session->cluster));
    int64_t deadline_ms = clock_monotonic_ms() + INSPECT_WAIT_MS;
    const struct peer_result *result;
    uint32_t found = 0;

    for (; shards != 0; shards &= shards - 1)
        start_peek(session, fanout, blob, mask_first(shards), deadline_ms);
    while ((result = fanout_wait(fanout, deadline_ms)))
        if (sighting_of(result, blob) == wanted)
            found |= mask_bit((uint32_t)result->tag);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return found;
}

uint32_t blob_check_headers(struct session *session, const struct blob *blob, uint32_t shards)
{
    return find_shards(session, blob, shards, SIGHTING_FAULTY);
}

bool blob_is_in_place(struct session *session, const struct blob *blob, uint32_t shards)
{
    shards &= mask_range(0, blob_width(blob));
    return find_shards(session, blob, shards, SIGHTING_PRESENT) == shards;
}
