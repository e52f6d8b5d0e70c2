/* extent.c - the rounds that add to an extent: entering, creating and rewriting. */
#include <string.h>

#include "server/object/extent_record.h"
#include "server/object/objects.h"
#include "tarn/base/hash.h"
#include "tarn/repair_queue.h"

bool extents_may_shrink(const struct partition_map *map)
{
    for (uint32_t i = 0; i < map->count; i++)
        if (map->partitions[i].reclaim_suspended)
            return false;
    return true;
}

int blob_spare_shards(const struct session *session, const struct blob *blob)
{
    uint32_t away = 0;

    for (uint32_t i = 0; i < blob_width(blob); i++) {
        struct drive_status drive;

        away += !cluster_drive_status(session->cluster, blob->shards[i].drive, &drive) || !drive.online;
    }
    return (int)blob->layout.m - (int)away;
}

int extent_check_expiry(uint64_t ballot_us, uint64_t expiry_us, struct error *err)
{
    if (ballot_us >= expiry_us) /* X1 */
        return error_set(err, ERR_TIMEOUT,
                         "the change took too long, and its entry in an extent has expired");
    return 0;
}

/* What a round tells its caller. */
struct outcome {
    bool entered;
    uint64_t expiry_us;
    struct extent extent;
    struct extent_blobs dropped;
};

static struct outcome *begin_outcome(struct round *round, const struct referrals *referrals)
{
    struct outcome *outcome = ARENA_NEW(round->arena, struct outcome);

    outcome->expiry_us = referrals_expiry_us(referrals, round);
    round->outcome = outcome;
    return outcome;
}

/* ---- Entering ---- */

static bool admits(const struct extent *extent, const struct referrals *referrals)
{
    for (size_t i = 0; i < referrals->count; i++)
        if (!intervals_cover(&extent->held, referrals->items[i].offset, referrals->items[i].size)) /* X1 */
            return false;
    return extent_is_open(extent); /* X1 */
}

static int enter(struct round *round, void *referrals, struct error *err)
{
    struct outcome *outcome = begin_outcome(round, referrals);
    struct extent_edit edit;

    if (extent_edit_begin(&edit, round, err) < 0)
        return err->code;
    outcome->entered = admits(&edit.extent, referrals);

    int changed = outcome->entered ? extent_edit_enter(&edit, referrals, err) : 0;
    return changed > 0 ? extent_edit_finish(&edit, err) : changed;
}

int extent_enter(struct session *session, const uint8_t id[EXTENT_ID_BYTES], struct referrals *referrals,
                 struct error *err)
{
    SCOPED(arena) arena = {0};
    const struct outcome *outcome = NULL;

    if (extent_change(session, id, &(struct change){.apply = enter, .argument = referrals}, &arena,
                      (void **)&outcome, err) < 0)
        return err->code;
    if (!outcome->entered)
        return error_set(err, ERR_NOT_FOUND,
                         "the bytes that were to be shared are no longer in their extent");
    referrals->expiry_us = outcome->expiry_us;
    return 0;
}

/* ---- Creating ---- */

static int check_drives_open(const struct session *session, const struct extent_blob *blobs, size_t count,
                             struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (blob_refs_check_open(session, &blobs[i].blob, NULL, err) < 0)
            return err->code;
    return 0;
}

/* Surveys that are running may miss these blobs, in their former records and in the extent's. */
static void tell_repair(struct objects *objects, const uint8_t id[EXTENT_ID_BYTES],
                        const struct extent *extent, const struct extent_blob *blobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct blob_owner owner = extent_blob_owner(id, extent, &blobs[i]);

        if (blob_is_degraded(&blobs[i].blob))
            repair_queue_add(objects->gc_queue, &owner, &blobs[i].blob, false);
        for (uint32_t shard = 0; shard < blob_width(&blobs[i].blob); shard++) {
            struct drive_status drive;

            if (!cluster_drive_status(objects->cluster, blobs[i].blob.shards[shard].drive, &drive) ||
                !drive.online)
                atomic_fetch_add(&objects->exposed_completions, 1);
        }
    }
}

struct creating {
    struct session *session;
    const struct extent_draft *draft;
};

/* 1, or 0 if the extent cannot have them, and is to be born closed. */
static int take_blobs(const struct creating *creating, struct extent_edit *edit, struct error *err)
{
    const struct extent_draft *draft = creating->draft;
    struct extent_blobs blobs = {(struct extent_blob *)draft->blobs, draft->blob_count, 0};
    struct error closed_drive;

    if (draft->referrals.count == 0 ||
        check_drives_open(creating->session, draft->blobs, draft->blob_count, &closed_drive) < 0)
        return 0;
    edit->extent.exists = true;
    edit->extent.profile = draft->profile;
    edit->extent.source = (struct blob_owner){
        .bucket = draft->source.bucket, .key = draft->source.key, .upload = draft->source.upload};
    if (extent_edit_set_blobs(edit, &blobs, err) < 0)
        return err->code;
    if (!admits(&edit->extent, &draft->referrals))
        return error_set(err, ERR_INVALID, "a new extent does not hold its referrers' ranges");
    return 1;
}

/* 1 or 0. After a restore, an upload's id may stand for other parts than those that its extent adopted. */
static int has_same_bytes(struct extent_edit *edit, const struct extent_draft *draft, struct error *err)
{
    SCOPED(arena) scratch = {0};
    SCOPED(map) by_lineage = {0};
    struct extent_blobs blobs = {0};

    if (extent_read_blobs(&edit->pages, &edit->extent, &scratch, &blobs, err) < 0)
        return err->code;
    for (size_t i = 0; i < blobs.count; i++)
        map_put(&by_lineage, blob_lineage(blobs.items[i].blob.layout.id), &blobs.items[i]);
    for (size_t i = 0; i < draft->blob_count; i++) {
        const struct extent_blob *had = map_get(&by_lineage, blob_lineage(draft->blobs[i].blob.layout.id));

        if (!had || had->spans.items[0].offset != draft->blobs[i].spans.items[0].offset)
            return 0;
    }
    return 1;
}

static int create(struct round *round, void *argument, struct error *err)
{
    const struct creating *creating = argument;
    const struct extent_draft *draft = creating->draft;
    struct outcome *outcome = begin_outcome(round, &draft->referrals);
    struct extent_edit edit;

    if (round->ballot.time_us >= draft->expiry_us) /* X3 */
        return error_set(err, ERR_TIMEOUT, "an extent was not created in time");
    if (extent_edit_begin(&edit, round, err) < 0)
        return err->code;

    bool is_absent = !edit.extent.exists; /* X3 */
    int has_blobs = is_absent ? take_blobs(creating, &edit, err) : has_same_bytes(&edit, draft, err);
    if (has_blobs < 0)
        return has_blobs;
    edit.extent.expiry_us = MAX(edit.extent.expiry_us, draft->expiry_us); /* X3 */
    outcome->entered = has_blobs && admits(&edit.extent, &draft->referrals);
    if ((outcome->entered && extent_edit_enter(&edit, &draft->referrals, err) < 0) ||
        extent_edit_finish(&edit, err) < 0)
        return err->code;
    if (outcome->entered && draft->source.key.size > 0)
        round->next.due = DUE_CONSOLIDATE;
    outcome->extent = edit.extent;
    return ROUND_WRITE;
}

int extent_create(struct objects *objects, struct session *session, struct extent_draft *draft,
                  struct error *err)
{
    SCOPED(arena) arena = {0};
    struct change change = {.apply = create, .argument = &(struct creating){session, draft}};
    const struct outcome *outcome = NULL;

    if (extent_change(session, draft->id, &change, &arena, (void **)&outcome, err) < 0)
        return err->code;
    if (outcome->extent.closed)
        gc_queue_add_referrer(objects->gc_queue, draft->id, EXTENTS_BUCKET, SLICE(""));
    if (!outcome->entered)
        return EXTENT_REFUSED;
    tell_repair(objects, draft->id, &outcome->extent, draft->blobs, draft->blob_count);
    draft->referrals.expiry_us = outcome->expiry_us;
    return EXTENT_ENTERED;
}

/* ---- Rewriting ---- */

struct rewriting {
    struct session *session;
    const struct extent_rewrite *rewrite;
    const struct outcome *proposed; /* by the last run that got so far */
};

static bool is_dropped(const struct extent_rewrite *rewrite, const struct blob *blob)
{
    for (size_t i = 0; i < rewrite->dropped_count; i++)
        if (memcmp(rewrite->dropped[i]->layout.id, blob->layout.id, sizeof blob->layout.id) == 0)
            return true;
    return false;
}

static int refuse_changed(struct error *err)
{
    return error_set(err, ERR_CONFLICT, "the extent changed while it was rewritten");
}

static int exchange_blobs(struct extent_edit *edit, const struct extent_rewrite *rewrite,
                          struct extent_blobs *dropped, struct error *err)
{
    struct arena *arena = edit->round->arena;
    struct extent_blobs before = {0}, after = {0};

    if (extent_read_blobs(&edit->pages, &edit->extent, arena, &before, err) < 0)
        return err->code;
    for (size_t i = 0; i < before.count; i++) {
        struct extent_blobs *list = is_dropped(rewrite, &before.items[i].blob) ? dropped : &after;

        *ARENA_PUSH(arena, list) = before.items[i];
    }
    if (dropped->count != rewrite->dropped_count)
        return refuse_changed(err);
    for (size_t i = 0; i < rewrite->added_count; i++)
        *ARENA_PUSH(arena, &after) = rewrite->added[i];
    return extent_edit_set_blobs(edit, &after, err);
}

static int check_still_held(struct extent_edit *edit, struct error *err)
{
    SCOPED(arena) scratch = {0};
    struct referrers referrers = {0};

    if (extent_read_referrers(&edit->pages, &edit->extent, &scratch, &referrers, err) < 0)
        return err->code;

    struct intervals needed = extent_needed(&referrers, &scratch);
    struct intervals held = intervals_common(&needed, &edit->extent.held, &scratch);
    if (intervals_size(&held) != intervals_size(&needed)) /* X2 */
        return error_set(err, ERR_CONFLICT, "a referrer needs bytes that the rewrite of its extent left out");
    return 0;
}

static int rewrite_extent(struct round *round, void *argument, struct error *err)
{
    struct rewriting *rewriting = argument;
    const struct extent_rewrite *rewrite = rewriting->rewrite;
    struct outcome *outcome = begin_outcome(round, &rewrite->referrals);
    struct extent_edit edit;

    if (rewrite->added_count > 0 && round->ballot.time_us >= rewrite->expiry_us)
        return error_set(err, ERR_TIMEOUT, "the rewrite took too long, and its shards have expired");
    if (extent_edit_begin(&edit, round, err) < 0)
        return err->code;
    if (!extent_is_open(&edit.extent) || edit.extent.end != rewrite->end)
        return refuse_changed(err);
    if (exchange_blobs(&edit, rewrite, &outcome->dropped, err) < 0 || check_still_held(&edit, err) < 0)
        return err->code;
    if (!admits(&edit.extent, &rewrite->referrals))
        return error_set(err, ERR_INVALID, "a rewritten extent does not hold its new referrers' ranges");
    if (extent_edit_enter(&edit, &rewrite->referrals, err) < 0 ||
        extents_check_may_shrink(round->caller->map, err) < 0 ||
        check_drives_open(rewriting->session, rewrite->added, rewrite->added_count, err) < 0)
        return err->code;
    outcome->extent = edit.extent;
    rewriting->proposed = outcome;
    return extent_edit_finish(&edit, err);
}

int extent_rewrite(struct objects *objects, struct session *session, const uint8_t id[EXTENT_ID_BYTES],
                   struct extent_rewrite *rewrite, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct rewriting rewriting = {.session = session, .rewrite = rewrite};
    struct change change = {.apply = rewrite_extent, .argument = &rewriting};
    struct blob_owner owner = extent_owner(id);
    const struct outcome *outcome = NULL;

    if (extent_change(session, id, &change, &arena, (void **)&outcome, err) < 0) {
        bool unknown = err->code == ERR_UNKNOWN_OUTCOME;

        for (size_t i = 0; i < rewrite->added_count; i++)
            gc_queue_add(objects->gc_queue, &owner, &rewrite->added[i].blob,
                         unknown ? rewrite->expiry_us : 0);
        if (unknown && rewriting.proposed)
            extent_release_blobs(objects->gc_queue, id, &rewriting.proposed->extent,
                                 &rewriting.proposed->dropped);
        return err->code;
    }
    extent_release_blobs(objects->gc_queue, id, &outcome->extent, &outcome->dropped);
    tell_repair(objects, id, &outcome->extent, rewrite->added, rewrite->added_count);
    rewrite->referrals.expiry_us = outcome->expiry_us;
    return 0;
}

/* ---- For every round ---- */

int extent_change(struct session *session, const uint8_t id[EXTENT_ID_BYTES], const struct change *change,
                  struct arena *arena, void **outcome, struct error *err)
{
    struct record_key key = extent_key(id);

    return register_change(&session->caller, &key, change, arena, outcome, err);
}

int extents_check_may_shrink(const struct partition_map *map, struct error *err)
{
    if (!extents_may_shrink(map)) /* X5 */
        return error_set(err, ERR_CONFLICT, "reclaim is suspended in a partition that may have lost records");
    return 0;
}

void extent_release_blobs(struct gc_queue *gc_queue, const uint8_t id[EXTENT_ID_BYTES],
                          const struct extent *extent, const struct extent_blobs *blobs)
{
    for (size_t i = 0; i < blobs->count; i++) {
        struct blob_owner owner = extent_blob_owner(id, extent, &blobs->items[i]);

        gc_queue_add(gc_queue, &owner, &blobs->items[i].blob, 0);
    }
}
