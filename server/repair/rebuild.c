#include "server/repair/rebuild.h"

#include <string.h>

#include "tarn/erasure.h"
#include "tarn/shard_calls.h"

/* ---- Finding bad shards ---- */

/* Sets `doubt` if some shard that is online could not be judged. */
static uint32_t find_bad_shards(struct session *session, const struct blob *blob, uint32_t online,
                                struct error *doubt)
{
    uint32_t bad = blob_check_headers(session, blob, online);
    struct error verdict;

    for (uint32_t rest = online & ~bad; rest != 0; rest &= rest - 1) {
        int code = blob_verify_shard(session, blob, mask_first(rest), &verdict);

        if (shard_error_is_damage(code))
            bad |= mask_bit(mask_first(rest));
        else if (code < 0)
            *doubt = verdict;
    }
    return bad;
}

/* ---- Choosing drives ---- */

struct plan {
    struct session *session;
    const struct topology_snapshot *snapshot;
    const struct blob *blob;
    const struct diagnosis *diagnosis;
    uint32_t places[PROFILE_SHARDS_MAX]; /* where each shard will be; 0: nowhere yet */
    struct blob_rebuild rebuild;
};

/* How many shards will lie on this node, or in its rack. */
static uint32_t shards_near(const struct plan *plan, uint32_t node, bool whole_rack)
{
    const struct topology_snapshot *snapshot = plan->snapshot;
    uint32_t count = 0;

    for (uint32_t i = 0; i < blob_width(plan->blob); i++) {
        const struct snapshot_drive *drive = snapshot_drive(snapshot, plan->places[i]);

        count += drive && (whole_rack ? snapshot_rack(snapshot, drive->node) == snapshot_rack(snapshot, node)
                                      : drive->node == node);
    }
    return count;
}

static bool holds_a_shard(const struct plan *plan, uint32_t drive)
{
    for (uint32_t i = 0; i < blob_width(plan->blob); i++)
        if (plan->places[i] == drive || plan->blob->shards[i].drive == drive)
            return true;
    return false;
}

static int draw_drive(const struct plan *plan, uint32_t shard, struct shard_limits limits, uint32_t avoid,
                      uint32_t *out, struct error *err)
{
    uint32_t others[PROFILE_SHARDS_MAX];
    size_t count = 0;

    for (uint32_t i = 0; i < blob_width(plan->blob); i++)
        if (i != shard && plan->places[i] != 0)
            others[count++] = plan->places[i];
    return cluster_place_one(plan->session->cluster, plan->snapshot->catalog,
                             (struct profile){plan->blob->layout.k, plan->blob->layout.m}, limits,
                             plan->diagnosis->shard_bytes, others, count, &avoid, 1, out, err);
}

static void assign(struct plan *plan, uint32_t shard, uint32_t drive)
{
    plan->places[shard] = plan->rebuild.drives[shard] = drive;
}

/* A shard on its old drive, in a crowded rack or on a crowded node is better than none, in that order, unless
 * the old one may return. */
static int place_gone(struct plan *plan, uint32_t shard, struct error *err)
{
    const struct diagnosis *diagnosis = plan->diagnosis;
    uint32_t old_id = plan->blob->shards[shard].drive, drive = 0;
    const struct snapshot_drive *old = snapshot_drive(plan->snapshot, old_id);
    bool strict = old && old->may_return && diagnosis->node_limit > 0;
    uint32_t node_limit = strict ? diagnosis->node_limit : plan->blob->layout.m;
    const struct shard_limits choices[] = {{node_limit, diagnosis->rack_limit},
                                           {node_limit, PROFILE_SHARDS_MAX},
                                           {PROFILE_SHARDS_MAX, PROFILE_SHARDS_MAX}};
    size_t allowed = !strict ? COUNT_OF(choices) : diagnosis->keeps_racks ? 1 : 2;

    for (size_t i = 0; i < allowed; i++)
        if (draw_drive(plan, shard, choices[i], old_id, &drive, err) == 0 ||
            draw_drive(plan, shard, choices[i], 0, &drive, err) == 0) {
            assign(plan, shard, drive);
            return 0;
        }
    return err->code;
}

static int place_leaving(struct plan *plan, uint32_t shard, struct error *err)
{
    struct shard_limits limits = {topology_node_limit(plan->snapshot->staying_nodes, plan->blob->layout.m),
                                  plan->diagnosis->rack_limit};
    uint32_t drive = 0;

    if (draw_drive(plan, shard, limits, 0, &drive, err) < 0)
        return err->code;
    assign(plan, shard, drive);
    return 0;
}

/* A move that is not needed never crowds a rack, and makes the spread over nodes less even only to relieve
 * one. */
static void move_if_fit(struct plan *plan, uint32_t shard, uint32_t id, bool must_improve)
{
    const struct topology_snapshot *snapshot = plan->snapshot;
    const struct snapshot_drive *from = snapshot_drive(snapshot, plan->places[shard]);
    const struct snapshot_drive *to = snapshot_drive(snapshot, id);
    uint32_t rack_limit = plan->diagnosis->rack_limit;

    if (!from || !to || !to->eligible || holds_a_shard(plan, id))
        return;
    bool changes_rack = snapshot_rack(snapshot, to->node) != snapshot_rack(snapshot, from->node);
    if (changes_rack && shards_near(plan, to->node, true) >= rack_limit)
        return;
    if ((changes_rack && shards_near(plan, from->node, true) > rack_limit) ||
        (to->node == from->node
             ? !must_improve
             : shards_near(plan, to->node, false) + must_improve < shards_near(plan, from->node, false)))
        assign(plan, shard, id);
}

static void place_optional(struct plan *plan, const struct repair_item *item)
{
    const struct diagnosis *diagnosis = plan->diagnosis;
    struct shard_limits limits = {PROFILE_SHARDS_MAX, diagnosis->rack_limit};

    for (uint32_t i = 0; i < blob_width(plan->blob); i++) {
        uint32_t drive = 0;
        struct error none;

        if ((diagnosis->surplus & mask_bit(i)) &&
            draw_drive(plan, i, limits, plan->places[i], &drive, &none) == 0)
            move_if_fit(plan, i, drive, true);
        else if (item->moves[i] != 0 && !diagnosis->degraded && !diagnosis->leaving)
            move_if_fit(plan, i, item->moves[i], false);
    }
}

static int explain_placement(const struct plan *plan, struct error *err)
{
    const struct blob_layout *layout = &plan->blob->layout;

    if (plan->diagnosis->lacks_room)
        return diagnosis_explain_room(plan->snapshot, plan->blob, err);
    if (err->code == ERR_NO_SPACE)
        return error_set(
            err, ERR_NO_SPACE,
            "no room to rebuild: the drives that hold no shard of a blob at %u+%u are full; add a "
            "drive, or delete data",
            layout->k, layout->m);
    return error_set(err, ERR_NO_SPACE,
                     "no room to move a shard: at %u+%u a %s may hold only %u; add a drive to one that has "
                     "fewer, or add a node",
                     layout->k, layout->m, plan->diagnosis->rack_limit < PROFILE_SHARDS_MAX ? "rack" : "node",
                     layout->m);
}

/* It fails if some shard that needs a drive gets none. */
static int place_shards(struct plan *plan, const struct repair_item *item, struct error *err)
{
    const struct diagnosis *diagnosis = plan->diagnosis;
    int result = 0;

    for (uint32_t i = 0; i < blob_width(plan->blob); i++)
        plan->places[i] =
            (diagnosis->gone | diagnosis->leaving) & mask_bit(i) ? 0 : plan->blob->shards[i].drive;
    for (uint32_t rest = diagnosis->gone; rest != 0 && result == 0; rest &= rest - 1)
        result = place_gone(plan, mask_first(rest), err);
    for (uint32_t rest = diagnosis->leaving; rest != 0 && result == 0; rest &= rest - 1)
        result = place_leaving(plan, mask_first(rest), err);
    if (result < 0)
        return explain_placement(plan, err);
    place_optional(plan, item);
    return 0;
}

/* ---- Writing some shards ---- */

/* They go into a copy of `base`. */
static int write_shards(struct plan *plan, const struct blob *base, struct rebuild *rebuild,
                        struct arena *arena, struct error *err)
{
    struct blob_swap *swap = &rebuild->swap;
    uint32_t planned = 0;

    for (uint32_t i = 0; i < blob_width(plan->blob); i++)
        planned |= plan->rebuild.drives[i] != 0 ? mask_bit(i) : 0;
    if (planned == 0)
        return 0;
    if (blob_rebuild(plan->session, &swap->owner, plan->blob, &plan->rebuild, err) < 0)
        return err->code;

    swap->expiry_us = plan->rebuild.expiry_us;
    swap->after = *base;
    swap->after.shards = ARENA_ARRAY(arena, struct shard_location, blob_width(plan->blob));
    for (uint32_t i = 0; i < blob_width(plan->blob); i++) {
        bool written = plan->rebuild.shards[i].drive != 0;

        swap->after.shards[i] = written ? plan->rebuild.shards[i] : base->shards[i];
        rebuild->replaced |= written ? mask_bit(i) : 0;
    }
    rebuild->written_bytes = mask_count(rebuild->replaced) * plan->diagnosis->shard_bytes;
    if (rebuild->replaced != planned)
        return error_set(err, ERR_UNAVAILABLE, "drive %u did not take a new shard",
                         plan->rebuild.drives[mask_first(planned & ~rebuild->replaced)]);
    return 0;
}

/* The blob that the orphan belongs in, if that lacks it; or NULL. A narrow blob that is beyond repair gives
 * way to the one that it was widened to, which starts with no shard. */
static const struct blob *find_home(const struct plan *plan, struct rebuild *rebuild, struct arena *arena)
{
    const struct shard_header *orphan = rebuild->item->orphan;
    const struct blob *named = &rebuild->swap.before;
    struct diagnosis *diagnosis = &rebuild->diagnosis;
    bool same = memcmp(named->layout.id, orphan->layout.id, sizeof named->layout.id) == 0;
    uint32_t doubted = diagnosis->online & (same ? mask_bit(orphan->index) : UINT32_MAX);

    *diagnosis = diagnose(plan->snapshot, named, blob_check_headers(plan->session, named, doubted));
    if (same)
        return diagnosis->gone & mask_bit(orphan->index) ? named : NULL;
    if (!diagnosis->unrecoverable || orphan->layout.size != named->layout.size ||
        orphan->layout.k != named->wanted.k || orphan->layout.m != named->wanted.m)
        return NULL;

    struct blob *wide = ARENA_NEW(arena, struct blob);
    wide->layout = orphan->layout;
    wide->shards = ARENA_ARRAY(arena, struct shard_location, blob_width(wide));
    *diagnosis = diagnose(plan->snapshot, wide, 0);
    return wide;
}

/* The orphan is copied, not named: it is past its expiry, and the GC may have proven it unnamed already. */
static int copy_orphan(struct plan *plan, struct rebuild *rebuild, struct arena *arena, struct error *err)
{
    const struct blob *blob = find_home(plan, rebuild, arena);
    uint32_t shard = rebuild->item->orphan->index;
    struct blob *source = ARENA_NEW(arena, struct blob);

    if (!blob)
        return 0;
    *source = *blob;
    source->shards = ARENA_ARRAY(arena, struct shard_location, blob_width(blob));
    for (uint32_t i = 0; i < blob_width(blob); i++) {
        source->shards[i] = i == shard ? rebuild->item->orphan_place : blob->shards[i];
        plan->places[i] = rebuild->diagnosis.gone & mask_bit(i) ? 0 : blob->shards[i].drive;
    }
    plan->blob = source;
    if (place_gone(plan, shard, err) < 0)
        return explain_placement(plan, err);
    return write_shards(plan, blob, rebuild, arena, err);
}

/* ---- Writing the whole blob at its wanted profile ---- */

static int widen(struct session *session, struct rebuild *rebuild, struct arena *arena, struct error *err)
{
    struct blob_swap *swap = &rebuild->swap;
    const struct blob *blob = &swap->before;
    struct placement placement;

    if (cluster_place(session->cluster, session->catalog, blob->wanted, blob->layout.size, NULL, 0,
                      &placement, err) < 0)
        return err->code;
    if (placement.profile.k != blob->wanted.k || placement.profile.m != blob->wanted.m)
        return error_set(err, ERR_NO_SPACE, "too few drives can take a blob at %u+%u", blob->wanted.k,
                         blob->wanted.m);
    if (blob_widen(session, &swap->owner, blob, arena, &swap->after, &swap->expiry_us, err) < 0)
        return err->code;
    if (blob_is_degraded(&swap->after) || swap->after.wanted.k != 0) {
        blob_delete(session, &swap->after);
        return error_set(err, ERR_UNAVAILABLE, "a drive failed while a blob was widened");
    }
    rebuild->replaced = mask_range(0, blob_width(blob));
    rebuild->written_bytes = rebuild->diagnosis.work_bytes;
    return 0;
}

/* ---- One blob ---- */

static int explain_shortage(const struct rebuild *rebuild, struct error *err)
{
    const struct diagnosis *diagnosis = &rebuild->diagnosis;

    return error_set(err, diagnosis->unrecoverable ? ERR_CORRUPT : ERR_UNAVAILABLE,
                     "a blob needs %u shards, and only %u can be read", rebuild->swap.before.layout.k,
                     mask_count(diagnosis->online));
}

int rebuild_blob(struct session *session, const struct topology_snapshot *snapshot, struct rebuild *rebuild,
                 struct arena *arena, struct error *err)
{
    const struct blob *blob = &rebuild->swap.before;
    struct diagnosis *diagnosis = &rebuild->diagnosis;
    struct plan plan = {.session = session, .snapshot = snapshot, .blob = blob, .diagnosis = diagnosis};
    struct error unverified = {0}, unplaced = {0}, unwidened = {0};

    *diagnosis = diagnose(snapshot, blob, 0);
    session->background = diagnosis->urgency != URGENCY_LAST_COPY;
    if (rebuild->item->orphan)
        return copy_orphan(&plan, rebuild, arena, err);
    if (diagnosis->spare < 0)
        return explain_shortage(rebuild, err);
    /* Shards that are each rotten in a different place still make a whole blob, so their number is no limit.
     */
    if (rebuild->item->verify)
        *diagnosis = diagnose(snapshot, blob, find_bad_shards(session, blob, diagnosis->online, &unverified));
    if (diagnosis->widens && widen(session, rebuild, arena, &unwidened) == 0)
        return 0;

    int placed = place_shards(&plan, rebuild->item, &unplaced);
    if (write_shards(&plan, blob, rebuild, arena, err) < 0)
        return err->code;
    *err = placed < 0 ? unplaced : unverified.code < 0 || rebuild->replaced ? unverified : unwidened;
    return err->code;
}
