/* delete.c - deletes the proven shards that no reader holds: one question to each node, then one call
 * to each node for every thousand shards. */
#include <string.h>

#include "server/gc/gc.h"
#include "tarn/shard_calls.h"

#define ASK_TIMEOUT_MS (2 * SECOND_MS)
#define DELETE_TIMEOUT_MS (30 * SECOND_MS)
#define STOP_POLL_MS 250

struct delete_call {
    uint32_t node;
    VECTOR(struct shard_ref) shards;
    VECTOR(struct shard_location *) entries; /* the same shards, in their candidates */
};

struct deletion {
    const struct gc_pass *pass;
    struct arena *arena;
    const struct catalog *catalog;
    VECTOR(struct gc_candidate *) candidates;
    bool *pinned;   /* by candidate */
    bool *answered; /* by node, in the catalog's order */
    VECTOR(struct delete_call) calls;
};

/* At least this long ago. An earlier run had another monotonic clock, but it ended before this one began. */
static int64_t proven_for_ms(const struct gc_pass *pass, const struct gc_candidate *candidate)
{
    return clock_monotonic_ms() -
           (candidate->proven_run == pass->run ? candidate->proven_ms : pass->run_started_ms);
}

/* NULL once all calls have ended, or the node is stopping. */
static const struct peer_result *next_result(const struct deletion *deletion, struct fanout *fanout)
{
    const struct peer_result *result = NULL;

    while (!result && fanout_pending(fanout) > 0 && scheduler_pause(deletion->pass->scheduler, 0))
        result = fanout_wait(fanout, clock_monotonic_ms() + STOP_POLL_MS);
    return result;
}

static void start_call(const struct deletion *deletion, struct fanout *fanout, struct peer_call call,
                       int64_t timeout_ms)
{
    call.revision = deletion->catalog->revision;
    call.deadline_ms = clock_monotonic_ms() + timeout_ms;
    fanout_start(fanout, &call);
}

/* ---- Pins ---- */

/* Returns whether every node has either answered, or is known not to be running. */
static bool ask_about_pins(struct deletion *deletion, struct fanout *fanout)
{
    SCOPED(buffer) head = {0};
    size_t accounted = 0;

    for (size_t i = 0; i < deletion->candidates.count; i++)
        pin_question_encode(&deletion->candidates.items[i]->owner,
                            proven_for_ms(deletion->pass, deletion->candidates.items[i]), &head);
    for (size_t i = 0; i < deletion->catalog->nodes.count; i++)
        start_call(deletion, fanout,
                   (struct peer_call){.node = deletion->catalog->nodes.items[i].id,
                                      .method = READ_PINS_ASK,
                                      .head = buffer_slice(&head),
                                      .tag = i},
                   ASK_TIMEOUT_MS);
    for (const struct peer_result *result = next_result(deletion, fanout); result;
         result = next_result(deletion, fanout)) {
        struct error err;

        deletion->answered[result->tag] =
            result->error.code == 0 &&
            pin_answers_parse(result->head, deletion->pinned, deletion->candidates.count, &err) == 0;
        accounted += deletion->answered[result->tag] || result->refused;
    }
    return accounted == deletion->catalog->nodes.count;
}

static void find_pinned(struct deletion *deletion)
{
    struct fanout *fanout = fanout_new(cluster_peers(deletion->pass->cluster));

    deletion->pinned = ARENA_ARRAY(deletion->arena, bool, deletion->candidates.count);
    deletion->answered = ARENA_ARRAY(deletion->arena, bool, deletion->catalog->nodes.count);
    if (!ask_about_pins(deletion, fanout))
        for (size_t i = 0; i < deletion->candidates.count; i++)
            deletion->pinned[i] |=
                proven_for_ms(deletion->pass, deletion->candidates.items[i]) < SILENT_NODE_WAIT_MS;
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

/* ---- Deleting. A shard that needs nothing more gets drive 0 in its candidate ---- */

static struct delete_call *call_with_room(struct deletion *deletion, uint32_t node)
{
    for (size_t i = 0; i < deletion->calls.count; i++)
        if (deletion->calls.items[i].node == node &&
            deletion->calls.items[i].shards.count < SHARD_DELETE_BATCH_MAX)
            return &deletion->calls.items[i];

    struct delete_call *call = ARENA_PUSH(deletion->arena, &deletion->calls);
    call->node = node;
    return call;
}

static void plan_shard(struct deletion *deletion, const struct gc_candidate *candidate,
                       struct shard_location *shard)
{
    const struct device_entry *drive = catalog_drive(deletion->catalog, shard->drive);

    /* Ids rise, so one below the next was removed; any other is newer than this node's catalog. */
    if (!drive) {
        if (shard->drive < deletion->catalog->next_id)
            shard->drive = 0;
        return;
    }

    const struct node_entry *node = catalog_node(deletion->catalog, drive->node);
    if (!node || !deletion->answered[node - deletion->catalog->nodes.items])
        return;

    struct delete_call *call = call_with_room(deletion, node->id);
    struct shard_ref *ref = ARENA_PUSH(deletion->arena, &call->shards);
    ref->location = *shard;
    ref->layout = candidate->layout;
    memcpy(ref->blob_id, candidate->blob_id, sizeof ref->blob_id);
    *ARENA_PUSH(deletion->arena, &call->entries) = shard;
}

static void note_fates(const struct delete_call *call, struct slice reply)
{
    enum shard_fate fates[SHARD_DELETE_BATCH_MAX];
    struct error err;

    if (shard_delete_parse_reply(reply, fates, call->entries.count, &err) < 0)
        return;
    for (size_t i = 0; i < call->entries.count; i++)
        if (fates[i] != SHARD_REMAINS)
            call->entries.items[i]->drive = 0;
}

static void send_deletes(struct deletion *deletion)
{
    struct fanout *fanout = fanout_new(cluster_peers(deletion->pass->cluster));

    for (size_t i = 0; i < deletion->calls.count; i++) {
        const struct delete_call *call = &deletion->calls.items[i];
        SCOPED(buffer) head = {0};

        shard_delete_encode(call->shards.items, call->shards.count, &head);
        start_call(deletion, fanout,
                   (struct peer_call){
                       .node = call->node, .method = SHARD_DELETE, .head = buffer_slice(&head), .tag = i},
                   DELETE_TIMEOUT_MS);
    }
    for (const struct peer_result *result = next_result(deletion, fanout); result;
         result = next_result(deletion, fanout))
        if (result->error.code == 0)
            note_fates(&deletion->calls.items[result->tag], result->head);
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

static void forget_deleted(struct gc_candidate *candidate)
{
    size_t count = candidate->shards.count;

    candidate->shards.count = 0;
    for (size_t i = 0; i < count; i++)
        if (candidate->shards.items[i].drive != 0)
            candidate->shards.items[candidate->shards.count++] = candidate->shards.items[i];
}

void gc_delete(const struct gc_pass *pass)
{
    struct gc_batch *batch = pass->batch;
    struct deletion deletion = {.pass = pass, .arena = &batch->arena};

    for (size_t i = 0; i < batch->candidates.count; i++)
        if (batch->candidates.items[i].proven_run && gc_is_pending(&batch->candidates.items[i]))
            *ARENA_PUSH(deletion.arena, &deletion.candidates) = &batch->candidates.items[i];
    if (deletion.candidates.count == 0)
        return;

    SCOPED(session) session = {0};
    VECTOR(struct gc_candidate *) referrers = {0};
    struct error unconfirmed;

    session_init(&session, pass->cluster);
    deletion.catalog = session.catalog;
    find_pinned(&deletion);
    /* This node may have slept through a re-form. */
    if (!scheduler_pause(pass->scheduler, 0) || session_confirm(&session, &unconfirmed) < 0)
        return;
    for (size_t i = 0; i < deletion.candidates.count; i++) {
        struct gc_candidate *candidate = deletion.candidates.items[i];

        if (deletion.pinned[i] || candidate->proven_revision != session.catalog->revision)
            continue;
        if (candidate->is_referrer)
            *ARENA_PUSH(deletion.arena, &referrers) = candidate;
        for (size_t shard = 0; shard < candidate->shards.count; shard++)
            plan_shard(&deletion, candidate, &candidate->shards.items[shard]);
    }
    send_deletes(&deletion);
    for (size_t i = 0; i < deletion.candidates.count; i++)
        forget_deleted(deletion.candidates.items[i]);
    gc_trim(pass, referrers.items, referrers.count);
}
