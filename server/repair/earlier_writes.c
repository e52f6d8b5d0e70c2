#include "server/repair/earlier_writes.h"

#include "tarn/blob_refs.h"

#define ASK_TIMEOUT_MS (2 * SECOND_MS)

/* The question also makes each node take this node's catalog, so it places no shard on a drive that drains.
 */
static bool writes_have_ended(struct repair_state *repair, const struct topology_snapshot *snapshot,
                              int64_t before_ms)
{
    struct blob_owner writes = {.bucket = WRITES_PIN_BUCKET, .key = WRITES_PIN_KEY};
    struct fanout *fanout = fanout_new(cluster_peers(repair->cluster));
    int64_t now_ms = clock_monotonic_ms();
    SCOPED(buffer) head = {0};
    size_t unanswered = 0;
    bool pinned = false;
    struct error ignored;

    pin_question_encode(&writes, now_ms - before_ms, &head);
    for (size_t i = 0; i < snapshot->catalog->nodes.count; i++) {
        if (!snapshot->status.nodes[i].online)
            continue;
        unanswered++;
        fanout_start(fanout, &(struct peer_call){.node = snapshot->status.nodes[i].id,
                                                 .method = READ_PINS_ASK,
                                                 .revision = snapshot->catalog->revision,
                                                 .deadline_ms = now_ms + ASK_TIMEOUT_MS,
                                                 .head = buffer_slice(&head)});
    }
    for (const struct peer_result *result; (result = fanout_wait(fanout, now_ms + ASK_TIMEOUT_MS));)
        unanswered -= result->error.code == 0 && pin_answers_parse(result->head, &pinned, 1, &ignored) == 0;
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return unanswered == 0 && !pinned;
}

void earlier_writes_check(struct earlier_writes *earlier_writes, struct repair_state *repair,
                          const struct topology_snapshot *snapshot)
{
    if (earlier_writes->ended || !snapshot->has_leaving)
        return;
    /* No write is a year old: this first question only spreads the catalog. */
    if (earlier_writes->before_ms == 0 &&
        writes_have_ended(repair, snapshot, clock_monotonic_ms() - 365 * DAY_MS))
        earlier_writes->before_ms = clock_monotonic_ms();
    if (earlier_writes->before_ms != 0)
        earlier_writes->ended = writes_have_ended(repair, snapshot, earlier_writes->before_ms);
}
