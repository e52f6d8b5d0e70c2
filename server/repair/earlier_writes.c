#include "server/repair/earlier_writes.h"

#define ASK_TIMEOUT_MS (2 * SECOND_MS)

static bool take_answer(void *pinned, struct slice reply)
{
    struct error ignored;

    return pin_answers_parse(reply, pinned, 1, &ignored) == 0;
}

/* The question also spreads this node's catalog, so that no node places a shard on a drive that drains. */
static bool writes_have_ended(struct repair_state *repair, const struct topology_snapshot *snapshot,
                              int64_t before_ms)
{
    struct blob_owner writes = {.bucket = WRITES_PIN_BUCKET, .key = WRITES_PIN_KEY};
    int64_t now_ms = clock_monotonic_ms();
    SCOPED(buffer) head = {0};
    bool pinned = false;

    pin_question_encode(&writes, now_ms - before_ms, &head);

    struct peer_call call = {
        .method = READ_PINS_ASK, .deadline_ms = now_ms + ASK_TIMEOUT_MS, .head = buffer_slice(&head)};
    return snapshot_ask_nodes(snapshot, cluster_peers(repair->cluster), call, take_answer, &pinned) == 0 &&
           !pinned;
}

void earlier_writes_check(struct earlier_writes *earlier_writes, struct repair_state *repair,
                          const struct topology_snapshot *snapshot)
{
    if (earlier_writes->ended || !(snapshot->has_leaving || snapshot->relabelled))
        return;
    /* No write is a year old: this first question only spreads the catalog. */
    if (earlier_writes->before_ms == 0 &&
        writes_have_ended(repair, snapshot, clock_monotonic_ms() - 365 * DAY_MS))
        earlier_writes->before_ms = clock_monotonic_ms();
    if (earlier_writes->before_ms != 0)
        earlier_writes->ended = writes_have_ended(repair, snapshot, earlier_writes->before_ms);
}
