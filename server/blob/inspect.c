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

static bool shows_fault(const struct peer_result *result, const struct blob *blob)
{
    SCOPED(arena) arena = {0};
    struct shard_page page;
    struct error ignored;

    if (result->error.code < 0)
        return result->answered && (result->error.code == ERR_NOT_FOUND || result->error.code == ERR_IO);
    if (shard_list_parse_reply(result->head, &arena, &page, &ignored) < 0)
        return false;
    if (page.shards.count == 0)
        return true;

    const struct listed_shard *found = &page.shards.items[0];
    return found->offset != blob->shards[result->tag].offset || found->header.index != result->tag ||
           memcmp(found->header.layout.id, blob->layout.id, sizeof blob->layout.id) != 0;
}

uint32_t blob_check_headers(struct session *session, const struct blob *blob, uint32_t shards)
{
    struct fanout *fanout = fanout_new(cluster_peers(session->cluster));
    int64_t deadline_ms = clock_monotonic_ms() + INSPECT_WAIT_MS;
    const struct peer_result *result;
    uint32_t bad = 0;

    for (; shards != 0; shards &= shards - 1)
        start_peek(session, fanout, blob, mask_first(shards), deadline_ms);
    while ((result = fanout_wait(fanout, deadline_ms)))
        if (shows_fault(result, blob))
            bad |= mask_bit((uint32_t)result->tag);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return bad;
}
