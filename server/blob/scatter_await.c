/* scatter_await.c - waits for shards, and decides when to go on without one.
 *
 * Giving up a shard costs redundancy, and waiting for it stalls the client, so patience depends on the cause.
 * While a shard lags, its node is asked about the drive. A node that leaves this probe unanswered is frozen
 * or cut off, and gets little time, as does a drive that hangs; one that is merely busy gets much more. Both
 * grow with the time that the other shards took, so that load on the whole cluster degrades nothing. */
#include "server/blob/scatter_state.h"

#define REVIEW_INTERVAL_MS 50
#define SUSPECT_PATIENCE_MS 200 /* for a drive or node that is already known to be in trouble */
#define SILENT_PATIENCE_MS 350
#define BUSY_PATIENCE_MS 3000
#define BACKGROUND_PATIENCE_MS (20 * SECOND_MS) /* such a write waits behind the drive's clients */

enum laggard_verdict {
    KEEP_WAITING,
    DRIVE_TOO_SLOW,
    NODE_SILENT,
};

static void probe_drive(struct scatter *scatter, uint32_t index)
{
    struct outgoing *shard = &scatter->shards[index];
    SCOPED(buffer) head = {0};
    struct peer_call call;
    struct error ignored;

    if (shard->probing ||
        call_to_drive(scatter->session, shard->location.drive, SHARD_PROBE, &call, &ignored) < 0)
        return;
    shard_probe_encode(shard->location.drive, &head);
    call.head = buffer_slice(&head);
    call.run_inline = true;
    call.tag = TAG_PROBE + index;
    shard->probing = true;
    shard->probed_ms = clock_monotonic_ms();
    fanout_start(scatter->fanout, &call);
}

/* `since_ms` is when the last of the others came. */
static enum laggard_verdict judge(const struct scatter *scatter, const struct outgoing *shard,
                                  int64_t since_ms)
{
    int64_t now_ms = clock_monotonic_ms();
    struct drive_status drive;

    if (shard->node_is_silent)
        return NODE_SILENT;
    if (shard->probing && shard->node != peers_self(scatter->peers)) {
        int64_t least_ms =
            peers_responsive(scatter->peers, shard->node) ? SILENT_PATIENCE_MS : SUSPECT_PATIENCE_MS;
        int64_t silent_ms = now_ms - MAX(shard->probed_ms, scatter->returned_ms);

        if (silent_ms >= MAX(least_ms, scatter->others_ms * 3 / 2))
            return NODE_SILENT;
    }

    bool sound = !shard->drive_hangs &&
                 cluster_drive_status(scatter->session->cluster, shard->location.drive, &drive) &&
                 drive.online && !drive.slow;
    int64_t busy_ms = scatter->session->background ? BACKGROUND_PATIENCE_MS : BUSY_PATIENCE_MS;
    int64_t patience_ms =
        sound ? MAX(busy_ms, 8 * scatter->others_ms) : MAX(SUSPECT_PATIENCE_MS, 2 * scatter->others_ms);

    return now_ms - MAX(since_ms, shard->sent_ms) >= patience_ms ? DRIVE_TOO_SLOW : KEEP_WAITING;
}

static void review_laggards(struct scatter *scatter, uint64_t stripes, int64_t since_ms)
{
    uint32_t done = scatter_shards_past(scatter, stripes);
    struct error cause;

    if (done == 0 || clock_monotonic_ms() - since_ms < REVIEW_INTERVAL_MS)
        return;
    for (uint32_t late = scatter_shards_past(scatter, 0) & ~done; late != 0; late &= late - 1) {
        uint32_t index = mask_first(late);
        enum laggard_verdict verdict = judge(scatter, &scatter->shards[index], since_ms);

        if (verdict == NODE_SILENT)
            scatter_note_node(scatter, scatter->shards[index].node, true);
        if (verdict == KEEP_WAITING) {
            probe_drive(scatter, index);
        } else if (!scatter_try_to_move(scatter, index, verdict == NODE_SILENT) &&
                   mask_count(done) >= scatter->needed) {
            error_set(&cause, ERR_TIMEOUT, "%s",
                      verdict == NODE_SILENT ? "its node does not answer" : "it is too slow");
            scatter_give_up(scatter, index, &cause);
        }
    }
}

static void give_up_laggards(struct scatter *scatter, uint64_t stripes)
{
    struct error cause;

    error_set(&cause, ERR_TIMEOUT, "no answer within %lld seconds", SHARD_WAIT_MS / SECOND_MS);
    for (uint32_t late = scatter_shards_past(scatter, 0) & ~scatter_shards_past(scatter, stripes); late;
         late &= late - 1)
        scatter_give_up(scatter, mask_first(late), &cause);
}

int scatter_await(struct scatter *scatter, uint64_t stripes, struct error *err)
{
    int64_t started_ms = clock_monotonic_ms();
    int64_t progress_ms = started_ms;
    int64_t review_ms = started_ms + REVIEW_INTERVAL_MS;
    uint32_t done = scatter_shards_past(scatter, stripes);

    while (scatter_check_enough_remain(scatter, err) == 0) {
        if (scatter_shards_past(scatter, stripes) == scatter_shards_past(scatter, 0))
            return 0;
        scatter_take_results(scatter, review_ms);

        int64_t now_ms = clock_monotonic_ms();

        if (scatter_shards_past(scatter, stripes) & ~done) {
            done = scatter_shards_past(scatter, stripes);
            progress_ms = now_ms;
            scatter->others_ms = MAX(scatter->others_ms, now_ms - started_ms);
        }
        if (now_ms - progress_ms >= SHARD_WAIT_MS) {
            give_up_laggards(scatter, stripes);
        } else if (now_ms >= review_ms) {
            review_laggards(scatter, stripes, progress_ms);
            review_ms = now_ms + REVIEW_INTERVAL_MS;
        }
    }
    return err->code;
}
