#include "server/upkeep/fence.h"

#include "tarn/blob_refs.h"

#define FENCE_TIMEOUT_MS (2 * SECOND_MS)

/* The question also makes each node take this node's catalog, so it places no shard on a drive that drains.
 */
static bool writes_have_ended(struct board *board, const struct terrain *terrain, int64_t before_ms)
{
    struct blob_owner writes = {.bucket = WRITES_PIN_BUCKET, .key = WRITES_PIN_KEY};
    struct fanout *fanout = fanout_new(cluster_peers(board->cluster));
    int64_t now_ms = clock_monotonic_ms();
    SCOPED(buffer) head = {0};
    size_t unanswered = 0;
    bool pinned = false;
    struct error ignored;

    pin_question_encode(&writes, now_ms - before_ms, &head);
    for (size_t i = 0; i < terrain->catalog->nodes.count; i++) {
        if (!terrain->status.nodes[i].online)
            continue;
        unanswered++;
        fanout_start(fanout, &(struct peer_call){.node = terrain->status.nodes[i].id,
                                                 .method = READ_PINS_ASK,
                                                 .revision = terrain->catalog->revision,
                                                 .deadline_ms = now_ms + FENCE_TIMEOUT_MS,
                                                 .head = buffer_slice(&head)});
    }
    for (const struct peer_result *result; (result = fanout_wait(fanout, now_ms + FENCE_TIMEOUT_MS));)
        unanswered -= result->error.code == 0 && pin_answers_parse(result->head, &pinned, 1, &ignored) == 0;
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return unanswered == 0 && !pinned;
}

void fence_check(struct fence *fence, struct board *board, const struct terrain *terrain)
{
    if (fence->passed || !terrain->has_leaving)
        return;
    /* No write is a year old: this first question only spreads the catalog. */
    if (fence->raised_ms == 0 && writes_have_ended(board, terrain, clock_monotonic_ms() - 365 * DAY_MS))
        fence->raised_ms = clock_monotonic_ms();
    if (fence->raised_ms != 0)
        fence->passed = writes_have_ended(board, terrain, fence->raised_ms);
}
